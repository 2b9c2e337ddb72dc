"""What a sandbox is equipped with, beyond the base image."""
