"""The store, as a directory."""
