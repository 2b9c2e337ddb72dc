"""From the command line to the program's exit code."""
