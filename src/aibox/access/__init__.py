"""What a sandbox sees and may change: mounts, masks, private folders and git's control files."""
