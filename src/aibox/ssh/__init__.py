"""Sandboxes as SSH hosts."""
