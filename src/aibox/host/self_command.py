"""How aibox starts itself."""

import sys

# -P keeps the current folder, where a sandbox may have written a package named aibox, off Python's path.
PYTHON = (sys.executable, "-P", "-m")
AIBOX = (*PYTHON, "aibox")
