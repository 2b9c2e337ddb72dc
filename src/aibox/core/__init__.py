"""What every layer may import: names, errors, the Plan, and safe access to files, processes and git."""
