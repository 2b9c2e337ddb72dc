"""Running this folder puts it on Python's path, and with it the guest package."""

import aibox.guest.__main__  # noqa: F401
