"""What runtimes run in sandboxes and helpers."""
