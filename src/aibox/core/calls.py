"""A function call as plain data, so that the launch cache can hold it without the function's imports."""

import sys

TYPE_CHECKING = False  # `typing` is too slow to import on the warm path
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

Call = tuple[str, str, tuple[object, ...]]  # a module, a name in it, and arguments that `marshal` can store
# For an input that no stamp can stand for: a call that takes the Options first, and its result.
Check = tuple[Call, object]


def to(function: "Callable[..., object]", *arguments: object) -> Call:
    return function.__module__, function.__name__, arguments


def function_of(call: Call) -> "Callable[..., Any]":
    module, name, _ = call
    __import__(module)
    function: Callable[..., Any] = getattr(sys.modules[module], name)
    return function


def make(call: Call, first: object) -> "Any":
    """Import the function, and call it with `first` before its stored arguments."""
    return function_of(call)(first, *call[2])
