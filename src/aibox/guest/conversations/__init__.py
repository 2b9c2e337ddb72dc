"""What agents said, in whatever home it lies: read, indexed and searched."""
