"""Copies and workspaces: make them, and get their work back."""
