"""Notice when a sandbox changes files that the host's own tools run, such as git's hooks."""
