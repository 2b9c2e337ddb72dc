#!/usr/bin/env python3
"""Merge the volumes and backup folders of aibox v1 into the store.

Usage: scripts/migrate_to_v2.py [--dry-run] [--map OLD=NEW] [FOLDER...]

This is `aibox migrate` for a bare checkout: scripts/run first installs what that needs.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    run = Path(__file__).resolve().with_name("run")
    os.execv(run, [str(run), "migrate", *sys.argv[1:]])
