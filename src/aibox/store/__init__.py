"""The store: all state worth keeping, and the jobs that work on it."""
