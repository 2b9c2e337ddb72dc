"""Detached programs. Each has a keeper, which owns its terminal, and a folder in the sandbox's home."""
