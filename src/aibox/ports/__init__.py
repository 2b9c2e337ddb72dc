"""Dev URLs and forwarded ports."""
