"""The coding agents: their records, their programs and the profile."""
