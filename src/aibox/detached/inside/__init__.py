"""Each detached program has a pty host, which owns its terminal, and a folder in the sandbox's home."""
