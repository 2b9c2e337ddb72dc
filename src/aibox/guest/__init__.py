"""Code that also runs inside containers: standard library only, and on plain directories."""
