"""The host's side of the page of conversations."""
