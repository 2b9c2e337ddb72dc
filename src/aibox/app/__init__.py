"""Use cases: what each command does, as steps."""
