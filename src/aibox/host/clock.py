"""The host's time zone."""

import os

LOCALTIME = "/etc/localtime"


def time_zone() -> str | None:
    """A name such as Europe/Berlin, or whatever the user's TZ says."""
    zone = os.environ.get("TZ", "").removeprefix(":")
    if zone and not zone.startswith("/"):
        return zone
    # macOS has /var/db/timezone/zoneinfo/NAME and /usr/share/zoneinfo.default/NAME.
    _, _, below = os.path.realpath(zone or LOCALTIME).rpartition("/zoneinfo")
    if not below.startswith(("/etc/", "/private/")) and "/" in below:
        return below.partition("/")[2]
    try:
        with open(zone or LOCALTIME, "rb") as file:  # a copy has no name, but ends with its rule
            return file.read().split(b"\n")[-2].decode() or None
    except (OSError, IndexError, UnicodeDecodeError):
        return None
