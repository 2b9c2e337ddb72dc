"""Sandboxes as containers, and the store as a volume."""
