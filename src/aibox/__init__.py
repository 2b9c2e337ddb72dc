"""Run coding agents in each project's own persistent sandbox."""

import sys

__version__ = "3.0.0"

# First, since Ctrl-C can come during any import. Python then ends by that signal, with no traceback.
sys.excepthook = lambda kind, *rest: None if kind is KeyboardInterrupt else sys.__excepthook__(kind, *rest)
