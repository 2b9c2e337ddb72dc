"""Read a project's pins, install its tools, and put them in use."""
