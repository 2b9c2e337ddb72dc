"""A terminal with no window: it takes a program's output, and knows what a real one would show."""
