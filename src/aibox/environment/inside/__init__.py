"""The kits' services."""
