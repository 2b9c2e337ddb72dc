"""Split a command line into aibox's part and the program's. On the warm path, so it imports little."""

from aibox.core.errors import UsageError

LAUNCHES = ("claude", "run", "shell")
# Commands that describe or make a sandbox, and so take every option that shapes one.
_SHAPING = ("plan", "create")
_SELECTING = ("-C", "--workspace", "--runtime", "--context")
_ANYWHERE = ("--copy", "--yolo")
_FLAGS = (*_ANYWHERE, "--detach", "--help", "--version")
_VALUES = {
    "-C": "directory",
    "--workspace": "workspace",
    "--runtime": "runtime",
    "--context": "context",
    "--net": "net",
    "--capture": "capture",
}
_LISTS = {"-e": "env", "--share": "share", "--kit": "kits"}
_OWN = (*_FLAGS, *_VALUES, *_LISTS)


class Options:
    """aibox's own options."""

    directory: str | None = None
    workspace: str | None = None
    runtime: str | None = None
    context: str | None = None
    net: str | None = None
    capture: str | None = None
    env: tuple[str, ...] = ()
    share: tuple[str, ...] = ()
    kits: tuple[str, ...] = ()
    copy = yolo = detach = help = version = False


class Invocation:
    """`args` are the command's, or for a launch the program's (with `run`, its name first)."""

    misplaced: str | None = None  # an option that does not go with the command, if there is such a command

    def __init__(self, command: str | None, args: list[str], options: Options) -> None:
        self.command = command
        self.args = args
        self.options = options

    @property
    def launches(self) -> bool:
        return self.command in (None, *LAUNCHES) and not (self.options.help or self.options.version)

    @property
    def strays(self) -> list[str]:
        """aibox's options that came too late, and went to Claude."""
        names = (word.partition("=")[0] for word in self.args if self.command in (None, "claude"))
        return [name for name in names if name in (*_VALUES, *_LISTS, "--detach") and name.startswith("--")]

    def argv(self, shell: str) -> list[str]:
        """What runs in the sandbox."""
        if self.command == "run":
            return self.args
        if self.command != "shell":
            return ["claude", *self.args]
        if not self.args or self.args[0].startswith("-"):
            return [shell, *self.args]
        return [shell, "-c", *self.args] if len(self.args) == 1 else self.args


def parse(argv: list[str]) -> Invocation:
    options, rest = Options(), list(argv)
    early = _take(rest, options, _OWN)
    command = rest.pop(0) if rest and not rest[0].startswith("-") else None
    if command not in (None, *LAUNCHES):
        allowed = _OWN if command in _SHAPING else (*_SELECTING, "--help", "--version")
        invocation = Invocation(command, _sift(rest, options, allowed, keep_dashes=True), options)
        invocation.misplaced = next((name for name in early if name not in allowed), None)
        return invocation

    _take(rest, options, _OWN)
    program = []
    if command == "run" and rest[:1] != ["--"]:
        program, rest = rest[:1], rest[1:]
    invocation = Invocation(command, program + _sift(rest, options, _ANYWHERE, keep_dashes=False), options)
    if command == "run" and invocation.launches:
        if not invocation.args or not invocation.args[0]:
            raise UsageError("`aibox run` needs a program", "For example: aibox run npm test")
        if invocation.args[0].startswith("-"):
            raise UsageError(f"`aibox run` has no option {invocation.args[0]}", "See `aibox run --help`.")
    return invocation


def _sift(rest: list[str], options: Options, names: tuple[str, ...], *, keep_dashes: bool) -> list[str]:
    """Take the named options from anywhere before a `--`, and return what is left."""
    args: list[str] = []
    while _take(rest, options, names) or rest:
        if rest[:1] == ["--"]:
            return args + (rest if args or keep_dashes else rest[1:])
        args += rest[:1]
        del rest[:1]
    return args


def _take(rest: list[str], options: Options, names: tuple[str, ...]) -> list[str]:
    """Take the named options from the front of `rest`, and return those that were there."""
    taken = []
    while rest:
        name, equals, value = rest[0].partition("=")
        if name not in names or (equals and (name in _FLAGS or not name.startswith("--"))):
            break
        del rest[0]
        taken.append(name)
        if name in _FLAGS:
            setattr(options, name[2:], True)
            continue
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        if not value:
            raise UsageError(f"{name} needs a value", "See `aibox --help`.")
        if name in _LISTS:
            setattr(options, _LISTS[name], (*getattr(options, _LISTS[name]), value))
        else:
            setattr(options, _VALUES[name], value)
    return taken
