"""What all commands share: options, tables, JSON, progress and questions."""
