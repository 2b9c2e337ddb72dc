"""What waits for the user's review, and the notices about it."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aibox.access import versions
from aibox.access.inside import git_settings
from aibox.access.ledger import Ledger
from aibox.access.shadows import Shadow
from aibox.access.versions import Version
from aibox.core.files import remove_tree
from aibox.core.git import GitFailed
from aibox.core.text import listed, one_line

_NAMED = 15
_LISTED = 3  # of one folder or config, before they are counted instead


@dataclass(frozen=True)
class Change:
    path: Path
    old: Version | None
    new: Version | None
    held: bool  # else the real folder has it already
    keys: tuple[str, ...] = ()  # of a git config
    shadow: Shadow | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii((self.path, self.new)).encode()).hexdigest()

    def parts(self) -> list["Change"]:
        """A config's settings, each by itself, so that one is not named again as others change."""
        values = git_settings.parse(versions.text_of(self.new)) if self.keys else {}
        return [
            Change(self.path, None, (0, ascii((key, values.get(key))).encode()), self.held, (key,))
            for key in self.keys
        ] or [self]


def pending(ledger: Ledger) -> list[Change]:
    return sorted([*_in_shadows(ledger), *_set_aside(ledger), *_noticed(ledger)], key=lambda one: one.path)


def _in_shadows(ledger: Ledger) -> Iterator[Change]:
    for shadow in ledger.shadows:
        base, own = shadow.base() or {}, shadow.own()
        for name in {*base, *own} if shadow.exists and shadow.base() is not None else ():
            old, new, keys = base.get(name), own.get(name), None
            if shadow.kind == "config":
                with suppress(GitFailed):
                    keys = tuple(git_settings.changes(versions.text_of(old), versions.text_of(new)))
            if old != new and keys != ():
                yield Change(shadow.path / name, old, new, True, keys or (), shadow)


def _set_aside(ledger: Ledger) -> Iterator[Change]:
    for name, version in ledger.record.aside.items():
        if (now := _read(ledger, name)) != version:
            yield Change(Path(name), now, version, True)
    for name, settings in ledger.record.settings_aside.items():
        now = _read(ledger, name)
        with suppress(GitFailed):
            if now and (text := git_settings.with_changes(now[1], settings)) != now[1]:
                yield Change(Path(name), now, (now[0], text), True, tuple(settings))


def _noticed(ledger: Ledger) -> Iterator[Change]:
    for name, old in ledger.record.noticed.items():
        if (now := _read(ledger, name)) and now != old:
            yield Change(Path(name), old, now, False)


def _read(ledger: Ledger, name: str) -> Version | None:
    return versions.read(root, Path(name)) if (root := ledger.scope.root_of(Path(name))) else None


def names(changes: Iterable[Change], project: str) -> list[str]:
    """What a sandbox deleted runs nowhere, so it is left out."""
    parts = [part for change in changes if change.new for part in change.parts()]
    groups = [part.path if part.keys else part.path.parent for part in parts]
    sizes, found = Counter(groups), []
    for part, group in zip(parts, groups, strict=True):
        if sizes[group] > _LISTED and str(group) != project:
            what = f": {sizes[group]} settings" if part.keys else f"/: {sizes[group]} files"
            found.append(os.path.relpath(group, project) + what)
        else:
            found.append(": ".join([os.path.relpath(part.path, project), *part.keys]))
    return list(dict.fromkeys(found))


def notice(ledger: Ledger) -> str:
    """The lines about what the user has not been told yet."""
    record, changes = ledger.record, pending(ledger)
    digests = {part.digest: (change, part) for change in changes for part in change.parts()}
    lines, record.messages = record.messages, []
    for held, start in (
        (True, "held back from this machine"),
        (False, "changed, and run by this machine's tools"),
    ):
        new = [
            Change(part.path, None, change.new, held, part.keys)
            for digest, (change, part) in digests.items()
            if digest not in record.told and change.held == held
        ]
        if named := names(new, ledger.project):
            lines.append(f"{start}: {listed(named, _NAMED)}. See `aibox review`.")
    record.told = set(digests)
    return "\n".join(f"warning: {one_line(line)}" for line in lines)


def describe(names: Iterable[str]) -> str:
    rows = "".join(f"\n  {one_line(name)}" for name in names)
    return f"these changed, and tools on this machine run them outside the sandbox:{rows}\nRead them first."


def digests(ledger: Ledger) -> dict[str, str]:
    """Of each watched file, for `note_applied`."""
    items = ledger.scan(trusting=True).items
    return {str(path): Change(path, None, item.version, False).digest for path, item in items.items()}


def note_applied(ledger: Ledger, before: Mapping[str, str], more: Iterable[str]) -> list[str]:
    """Name the watched files that the user has brought in from a workspace, and keep them for `status`."""
    changed = {name for name, digest in digests(ledger).items() if before.get(name) != digest}
    changed |= {name for name in (f"{ledger.project}/{path}" for path in more) if os.path.lexists(name)}
    record = ledger.record
    for name in changed:
        record.noticed.setdefault(name, (record.trusted or {}).get(name))
        ledger.trust(Path(name), _read(ledger, name))
    record.applied = sorted({*record.applied, *changed})
    record.told |= {change.digest for change in _noticed(ledger)}
    return sorted(os.path.relpath(name, ledger.project) for name in changed)


def purge(ledger: Ledger) -> None:
    """Forget a removed sandbox's shadows and all else, but for what is held back, which may be the user's."""
    with ledger.open():
        record = ledger.record
        for change in [one for one in _in_shadows(ledger) if one.keys]:
            settings = git_settings.changes(versions.text_of(change.old), versions.text_of(change.new))
            name = str(change.path)
            record.settings_aside[name] = {**settings, **record.settings_aside.get(name, {})}
        ledger.set_shadows([])
        record.told = set()
        ledger.save()
        kept = ("lock", "ledger") if ledger.set_aside else ("lock",)
        for name in ("setup", *os.listdir(ledger.folder)):  # with no setup, the watcher lets go
            if name not in kept:
                remove_tree(ledger.folder / name)


def settle(ledger: Ledger, changes: list[Change], *, accept: bool) -> None:
    """Give the host what was held, or drop it. What the real folder has already stays either way."""
    record = ledger.record
    for change in changes:
        name, root = str(change.path), ledger.scope.root_of(change.path)
        whole = change.new is None or versions.is_whole(change.new)
        if change.held and accept and root and whole:
            mounted = name in record.read_only or any(change.path == one.path for one in ledger.shadows)
            versions.write(root, change.path, change.new, in_place=mounted)
            ledger.trust(change.path, change.new)
        elif change.shadow:
            change.shadow.write_own(str(change.path.relative_to(change.shadow.path)), change.old)
        for kept in (record.aside, record.settings_aside, record.handed_back) if change.held else ():
            kept.pop(name, None)
        record.noticed.pop(name, None)
    record.applied = [name for name in record.applied if name in record.noticed]
    ledger.sync()
