"""This machine: locks, files, the terminal, git."""
