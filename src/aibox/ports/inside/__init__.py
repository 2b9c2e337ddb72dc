"""A sandbox's ports from the inside: what listens on them, and how the host gets through to them."""
