"""Bring older data, and projects whose folders moved, into the layout and the paths of today."""
