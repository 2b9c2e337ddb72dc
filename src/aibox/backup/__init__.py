"""Backup, restore and migration."""
