"""What may leave a sandbox: the allowlist, keys that stay outside, and capture."""
