"""Refuse a git command that would have to change a read-only path, before it changes anything."""
