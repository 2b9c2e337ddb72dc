"""Workspaces in the store: how one is made, and what work it holds."""
