"""Running this folder puts it on Python's path, and with it aibox."""

import runpy

runpy.run_module("aibox.guest.__main__", run_name="__main__")
