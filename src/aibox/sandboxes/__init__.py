"""The commands on whole sandboxes: make, list, stop, remove, update and diagnose them."""
