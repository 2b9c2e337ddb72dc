"""Run coding agents in each project's own persistent sandbox."""

__version__ = "3.0.0"
