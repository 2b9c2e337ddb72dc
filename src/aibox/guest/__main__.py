"""`aibox-guest MODULE [ARGS]` calls `main(ARGS)` of a module in this package."""

import sys
from importlib import import_module

from aibox.guest.errors import Refused

try:
    sys.exit(import_module(f"aibox.guest.{sys.argv[1]}").main(sys.argv[2:]))
except Refused as error:
    print(f"error: {error.message}\n{error.hint}".rstrip(), file=sys.stderr)
    sys.exit(125)
