"""Running this folder puts it on Python's path, and with it aibox."""

import runpy

runpy.run_module("aibox.toolbox", run_name="__main__")
