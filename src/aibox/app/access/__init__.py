"""Letting things in, and keeping things out: `mounts`, `share`, `hide`, `read_only` and `private`."""
