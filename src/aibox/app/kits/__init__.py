"""Kits: what a sandbox is equipped with, beyond the base image."""
