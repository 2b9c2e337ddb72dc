"""Find, count and resume conversations, across projects."""
