"""The store as a directory, where jobs run."""
