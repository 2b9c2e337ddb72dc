"""The `git` wrapper calls this where a part of the checkout is read-only. usage: GIT [ARGS]

When git cannot write a file, it only warns, and still moves the branch and the index. The next commit would
then undo the other branch's change to that file. So such a command is refused before it starts.

`pull`, aliases and scripts need no rule: the wrapper makes git run their steps through this check.
"""

import ast
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from aibox.access.inside.git_command import Checkout, Command, GitFailed, inheritable_file, split
from aibox.core import mounts

_SHOWN = 3  # paths in the error
_FATAL = 128  # as git's own refusals
_NARROWER_EXAMPLES = {"stash push": "stash -- . ':!PATH'", "restore": "restore .", "clean": "clean -e PATH"}

# With one of these, a rebase makes its commits anew even if the branch is up to date.
_REWRITING = (
    *("interactive", "exec", "force-rebase", "no-ff", "autosquash", "signoff", "root", "whitespace"),
    *("rebase-merges", "reset-author-date", "ignore-date", "committer-date-is-author-date", "no-keep-empty"),
)
_STEP = re.compile(r"^(?:[prefs]\w*|m\w*) (?:-[cC] )?([0-9a-f]{4,})\b", re.MULTILINE)


def main(args: list[str]) -> NoReturn:
    git, words = split(args)
    try:
        checkout = Checkout(git)
        command = Command.parse(words, checkout.usage)
        unwritable = _unwritable_paths(checkout, command)
        words = command.words
    except GitFailed:
        unwritable = []  # such as a revision that does not exist, which git explains best
    if unwritable:
        print(_refusal(checkout.top, command, unwritable), file=sys.stderr)
        sys.exit(_FATAL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and git would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(git[0], [*git, *words])


def _unwritable_paths(checkout: Checkout, command: Command) -> list[Path]:
    names, table = written_paths(checkout, command), mounts.current()
    above_read_only = {folder for point in table if not table[point].writable for folder in point.parents}
    paths = {name: Path(os.path.normpath(checkout.top / name)) for name in names}
    unwritable = {
        name
        for name, path in paths.items()
        if path in above_read_only or not table[mounts.point_of(path, table)].writable
    }
    if not command.name.startswith("sparse-checkout"):
        unwritable = checkout.without_sparse(unwritable)
    return sorted(paths[name] for name in unwritable)


def _refusal(top: Path, command: Command, unwritable: list[Path]) -> str:
    names = [os.path.relpath(path, top) for path in unwritable[:_SHOWN]]
    shown = ", ".join(name if name.isprintable() else ascii(name) for name in names)
    more = f" and {len(unwritable) - _SHOWN} more" * (len(unwritable) > _SHOWN)
    lines = [
        f"error: git {command.name} would have to change {shown}{more}, which this sandbox cannot write",
        "Nothing was changed. Run the command on the host, outside the sandbox.",
    ]
    if narrower := _NARROWER_EXAMPLES.get(command.name):
        lines.append(f"Or leave those paths out, as in: git {narrower}")
    project = Path(os.environ.get("AIBOX_PROJECT", top))
    if top in project.parents and not all(path.is_relative_to(project) for path in unwritable):
        lines.append(
            f"Only {project} is writable. For a sandbox of the whole repository, run this on the host, "
            f"in {top}: aibox config set --project whole_repository true"
        )
    return "\n".join(lines)


def written_paths(checkout: Checkout, command: Command) -> set[str]:
    """The paths that a command may write, from the top of the checkout."""
    rule = _RULES.get(command.name) or _RULES.get(command.words[0])
    writes_nothing = command.has("quit", "dry-run") or not {"-h", "--help"}.isdisjoint(command.unknown)
    return rule(checkout, command) if rule and not writes_nothing else set()


def _checkout(git: Checkout, command: Command) -> set[str]:
    first, *rest = command.operands or ["HEAD"]
    target = git.head if first == "HEAD" else git.find(first)
    if not (target or rest or command.paths):
        target = _remote_branch(git, first)
    pathspec = [*(rest if target else command.operands), *(command.paths or [])]
    if not (pathspec or command.has("patch", "pathspec-from-file")):
        return _switch_to(git, command, target)
    return git.differing(target, pathspec) if target and command.operands else git.unstaged(pathspec)


def _switch(git: Checkout, command: Command) -> set[str]:
    if command.has("orphan"):
        return _switch_to(git, command, git.empty_tree)
    name = _first(command, "HEAD")
    return _switch_to(git, command, _remote_branch(git, name) or git.resolve(name))


def _switch_to(git: Checkout, command: Command, target: str) -> set[str]:
    return git.differing(target) if command.has("force", "discard-changes", "merge") else git.switched(target)


def _remote_branch(git: Checkout, name: str) -> str:
    """The remote branch that git would check out for a name that is no local revision."""
    if git.find(name):
        return ""
    remote = git.ask("config", "checkout.defaultRemote", ok=(0, 1)).strip()
    found = git.ask("for-each-ref", "--format=%(objectname)", f"refs/remotes/*/{name}").split()
    return (remote and git.find(f"refs/remotes/{remote}/{name}")) or next(iter(found), "")


def _restore(git: Checkout, command: Command) -> set[str]:
    if command.has("staged") and not command.has("worktree"):
        return set()
    if command.has("source", "staged"):
        return git.differing(git.resolve(command.options.get("source", "HEAD")), command.arguments)
    return git.unstaged(command.arguments)


def _reset(git: Checkout, command: Command) -> set[str]:
    modes = {"hard": git.differing, "merge": git.staged, "keep": git.switched}
    return _all(modes[mode](git.resolve(_first(command, "HEAD"))) for mode in modes if command.has(mode))


def _merge(git: Checkout, command: Command) -> set[str]:
    if command.has("abort"):
        return git.staged(git.head)
    if command.has("continue") or command.options.get("strategy") == "ours":
        return set()
    names = command.arguments or ["@{upstream}"]
    if names == ["FETCH_HEAD"]:
        names = re.findall(r"^(\w+)\t\t", git.state("FETCH_HEAD"), re.MULTILINE)
    pairs = [(base, head) for head in map(git.resolve, names) for base in _bases(git, head)]
    if not (written := _all(git.merged(base, head) for base, head in pairs)):
        return written
    # If local changes stop a true merge, git runs `reset --hard` and then restores them.
    forward = not command.has("no-ff") and [base for base, _ in pairs] == [git.head]
    local = set() if forward else git.unstaged() | git.listed("--others", "--exclude-standard")
    stopped = not forward and (git.staged(git.head) or written & local)
    return written | git.differing(git.head) if stopped or _stashes(git, command) else written


def _bases(git: Checkout, other: str) -> list[str]:
    return git.bases(git.head, other) or [git.empty_tree]


def _stashes(git: Checkout, command: Command) -> bool:
    return command.has("autostash") or (
        not command.has("no-autostash") and git.is_on(f"{command.name}.autoStash")
    )


def _rebase(git: Checkout, command: Command) -> set[str]:
    if command.has("abort"):
        return git.differing(
            git.resolve(git.state("rebase-merge/orig-head") or git.state("rebase-apply/orig-head"))
        )
    if command.has("continue", "skip"):
        left = _steps(git, git.state("rebase-merge/git-rebase-todo")) | _patches_left(git)
        return left | git.differing(git.head) if command.has("skip") else left
    if command.has("edit-todo", "show-current-patch"):
        return set()
    names = command.arguments
    upstream = "" if command.has("root") else git.resolve(names.pop(0) if names else "@{upstream}")
    branch = git.resolve(f"{git.resolve(names[0] if names else 'HEAD')}^{{commit}}")
    onto = command.options.get("onto") or (f"{upstream}...{branch}" if command.has("keep-base") else upstream)
    onto = git.resolve(f"{git.resolve(onto)}^{{commit}}") if onto else git.empty_tree
    commits = [branch, *([f"^{upstream}"] if upstream else [])]
    stashed = git.differing(git.head) if _stashes(git, command) else set()
    in_place = git.bases(branch, onto) == [onto] == git.bases(branch, upstream or onto)
    if in_place and not command.has(*_REWRITING) and not git.ask("rev-list", "--merges", *commits):
        return stashed | git.switched(branch)
    picks = git.touched_by(git.ask("rev-list", *commits).split(), *["-m"] * command.has("rebase-merges"))
    return stashed | git.between(git.head, onto) | picks


def _steps(git: Checkout, todo: str) -> set[str]:
    return git.touched_by(filter(None, map(git.find, _STEP.findall(todo))), "-m")


def _pick(git: Checkout, command: Command) -> set[str]:
    if command.has("abort"):
        return git.staged(git.state("sequencer/head") or git.head)
    if command.has("continue", "skip"):
        left = _steps(git, git.state("sequencer/todo").partition("\n")[2])
        return left | git.staged(git.head) if command.has("skip") else left
    names = ["@{-1}" if name == "-" else name for name in command.arguments]
    feed = git.input if "--stdin" in command.unknown else b""
    written: set[str] = set()
    for commit in git.ask("rev-list", "--no-walk", *command.unknown, *names, "--", feed=feed).split():
        parent = git.find(f"{commit}^{command.options.get('mainline', 1)}") or git.empty_tree
        written |= git.merged(commit, parent) if command.name == "revert" else git.merged(parent, commit)
    return written


def _stash(git: Checkout, command: Command) -> set[str]:
    pathspec = [] if command.name == "stash save" else command.arguments
    if command.has("staged"):
        return git.staged(git.head, pathspec)
    written = git.differing(git.head, pathspec)
    if command.has("include-untracked", "all"):
        written |= git.listed(
            "--others", *["--exclude-standard"] * (not command.has("all")), pathspec=pathspec
        )
    return written


def _unstash(git: Checkout, command: Command) -> set[str]:
    names, written = command.arguments, set()
    name = next(iter(names[1:] if command.name == "stash branch" else names), "0")
    stash = git.resolve(f"refs/stash@{{{name}}}" if name.isdigit() else name)
    if command.name == "stash branch":
        written = git.switched(f"{stash}^") | git.between(f"{stash}^", stash)
    if untracked := git.find(f"{stash}^3"):
        written |= git.between(git.empty_tree, untracked)
    return written | git.merged(f"{stash}^", stash)


def _am(git: Checkout, command: Command) -> set[str]:
    if command.has("abort"):
        return git.staged(git.find("ORIG_HEAD") or git.head)
    if command.has("continue", "resolved", "skip", "allow-empty", "retry"):
        return _patches_left(git) | (git.staged(git.head) if command.has("skip") else set())
    if command.has("show-current-patch"):
        return set()
    files, feed = _patch_files(git, command)
    with TemporaryDirectory() as folder:
        git.ask("mailsplit", "-b", f"-o{folder}", "--", *files, feed=feed)
        return _mails(git, Path(folder).iterdir(), _patch_options(command))


def _patches_left(git: Checkout) -> set[str]:
    done = int(git.state("rebase-apply/next") or 0)
    return _mails(
        git, (mail for mail in git.git_dir.glob("rebase-apply/[0-9]*") if int(mail.name) > done), []
    )


def _mails(git: Checkout, mails: Iterable[Path], options: list[str]) -> set[str]:
    written: set[str] = set()
    at_top = ("-C", str(git.top), f"--git-dir={git.git_dir}")
    with TemporaryDirectory() as folder:
        for mail in mails:
            git.ask("mailinfo", os.devnull, f"{folder}/patch", feed=mail.read_bytes(), ok=(0, 1))
            if os.path.getsize(f"{folder}/patch"):
                written |= git.patched([*at_top, "apply", *options], [f"{folder}/patch"])
    return written


def _apply(git: Checkout, command: Command) -> set[str]:
    if command.has("cached") or (
        command.has("check", "stat", "numstat", "summary") and not command.has("apply")
    ):
        return set()
    files, feed = _patch_files(git, command)
    return git.patched(["apply", *_patch_options(command)], files, feed)


def _patch_options(command: Command) -> list[str]:
    """Those that say which files a patch is for, and the one without which git may not read it."""
    options = [word for word in command.words if word.startswith(("--include=", "--exclude=", "--recount"))]
    options += [f"-p{command.options['p']}"] if command.has("p") else []
    return options + ([f"--directory={command.options['directory']}"] if command.has("directory") else [])


def _patch_files(git: Checkout, command: Command) -> tuple[list[str], bytes]:
    """The files, and standard input. A pipe can be read only once, so git is given a copy of it."""
    files = command.arguments
    for at, name in enumerate(files):
        if name != "-" and (git.folder / name).is_fifo():
            files[at] = f"/dev/fd/{inheritable_file((git.folder / name).read_bytes())}"
            command.words[command.words.index(name)] = files[at]
    return files, git.input if not files or {"-", "/dev/stdin"} & {*files} else b""


def _clean(git: Checkout, command: Command) -> set[str]:
    words = command.words
    end = words.index("--") if "--" in words else len(words)
    quiet = ("--dry-run", "--no-quiet", "--no-interactive")
    said = git.ask("-c", "core.quotePath", *words[:end], *quiet, *words[end:])
    names = re.findall("^Would remove (.*)", said, re.MULTILINE)
    return {
        git.name_of(os.fsdecode(ast.literal_eval(f"b{name}")) if name[0] == '"' else name) for name in names
    }


def _bisect(git: Checkout, command: Command) -> set[str]:
    """Covers every commit that it may check out, so that it does not stop half-way."""
    if "--no-checkout" in command.unknown or git.state("BISECT_HEAD"):
        return set()
    if command.name == "bisect reset":
        return git.switched(git.resolve(_first(command, git.state("BISECT_START"))))
    if command.name.removeprefix("bisect ") in ("run", "log", "view", "visualize", "terms", "replay", "skip"):
        return set()
    ends = list(filter(None, map(git.find, command.operands)))
    return _all(git.touched_by(git.ask("rev-list", f"HEAD...{end}").split(), "-m") for end in ends)


def _rm(git: Checkout, command: Command) -> set[str]:
    return set() if command.has("cached") else git.listed(pathspec=command.arguments)


def _mv(git: Checkout, command: Command) -> set[str]:
    return set(map(git.name_of, command.arguments[:-1]))


def _worktree(git: Checkout, command: Command) -> set[str]:
    return set(map(git.name_of, command.arguments[:1]))


def _read_tree(git: Checkout, command: Command) -> set[str]:
    if not command.has("u"):
        return set()
    return _all(map(git.differing if command.has("reset") else git.staged, command.arguments))


def _sparse_checkout(git: Checkout, command: Command) -> set[str]:
    return set() if command.name.endswith(("list", "check-rules")) else git.listed()


def _first(command: Command, default: str) -> str:
    return next(iter(command.arguments), default)


def _all(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)


# images/bin/git has these commands too.
_RULES: dict[str, Callable[[Checkout, Command], set[str]]] = {
    "checkout": _checkout,
    "switch": _switch,
    "restore": _restore,
    "reset": _reset,
    "merge": _merge,
    "rebase": _rebase,
    **dict.fromkeys(("cherry-pick", "revert"), _pick),
    **dict.fromkeys(("stash push", "stash save"), _stash),
    **dict.fromkeys(("stash pop", "stash apply", "stash branch"), _unstash),
    "am": _am,
    "apply": _apply,
    "clean": _clean,
    "bisect": _bisect,
    "rm": _rm,
    "mv": _mv,
    **dict.fromkeys(("worktree add", "worktree move", "worktree remove"), _worktree),
    "read-tree": _read_tree,
    "sparse-checkout": _sparse_checkout,
}
