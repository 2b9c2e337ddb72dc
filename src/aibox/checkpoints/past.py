"""What runs changed in the folder, and when, as the log tells it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from aibox.checkpoints import git_state
from aibox.checkpoints.history import History
from aibox.checkpoints.large_files import is_large
from aibox.checkpoints.objects import Difference, Node, is_left_out, is_saved
from aibox.checkpoints.snapshot import LENT
from aibox.checkpoints.timeline import START, TURN, WAIT, Checkpoint, spans, waits
from aibox.core.errors import NotFound

Wanted = Callable[[str], bool]


@dataclass(frozen=True)
class Run:
    start: Checkpoint
    left: str  # the top tree at its end
    is_open: bool


class Past:
    """The log, and the folder as it is now."""

    def __init__(self, history: History) -> None:
        self.objects, self.project = history.objects, history.project
        self.now = history.save()
        self.large = history.large
        self.logged = history.timeline.read()
        self._trees = [*(one.tree for one in self.logged), self.now]
        self._spans = spans(self.logged)
        self.has_open_run = bool(history.timeline.open_runs())

    def find(self, id: int) -> Checkpoint:
        for one in self.logged:
            if one.id == id != 0:
                return one
        raise NotFound(f"this folder has no checkpoint {id}", "`aibox checkpoints` lists them.")

    def latest(self) -> Checkpoint:
        return self.find(max(one.id for one in self.logged))

    def latest_change(self, wanted: Wanted) -> Checkpoint | None:
        """The first checkpoint of the run that last set out to change something, at its start or a prompt."""
        for at, one in reversed([*enumerate(self.logged)]):
            if one.kind not in (START, TURN):
                continue
            first, end = self._spans[one.run]
            over = next((later for later in range(at + 1, end) if self.logged[later].run == one.run), end)
            if (at == first or self._has_changed(at, over, wanted)) and self._has_changed(first, end, wanted):
                return self.logged[first]
        return None

    def runs(self, wanted: Wanted) -> Iterator[Run]:
        """Those that changed something, the latest first."""
        for first, end in sorted(self._spans.values(), reverse=True):
            if self._has_changed(first, end, wanted):
                yield Run(self.logged[first], self._trees[end], end == len(self.logged))

    def _has_changed(self, first: int, end: int, wanted: Wanted) -> bool:
        changes = self.objects.diff(self._trees[first], self._trees[end])
        return any(wanted(path) and self.matters(path, *sides) for path, sides in changes.items())

    def changed_files(self, checkpoint: Checkpoint) -> int:
        """From this checkpoint to the next, or to the end of its run."""
        at = self.logged.index(checkpoint)
        later = (one for one in range(at + 1, len(self.logged)) if self.logged[one].id)
        own = (one for one in later if self.logged[one].run == checkpoint.run)
        end = min(next(own, len(self.logged)), self._spans[checkpoint.run][1])
        changes = self.objects.diff(checkpoint.tree, self._trees[end])
        return len(self.files(changes)) + sum(any(map(is_large, sides)) for sides in changes.values())

    def files(self, changes: dict[str, Difference]) -> dict[str, Difference]:
        """Without folders, git's own files, and what is left out."""
        return {
            path: sides
            for path, sides in changes.items()
            if any(map(is_saved, sides)) and not any(map(is_left_out, sides)) and not self.in_git(path)
        }

    def in_git(self, path: str) -> tuple[str, str] | None:
        return git_state.split(self.objects, self.now, path)

    def edited_in_git(self, before: str, after: str, folder: str) -> set[str]:
        """What changed in a git folder between two trees. A final slash stands for all of a folder."""
        objects, prefix = self.objects, f"{folder}/"
        since = objects.diff(before, after).items()
        edited = {
            path
            for path, (old, new) in since
            if new and path.startswith(prefix) and self.matters(path, old, new)
        }
        # A ref may have moved and then been packed.
        moved = (
            git_state.refs(objects, after, folder).items() - git_state.refs(objects, before, folder).items()
        )
        edited |= {prefix + name for name, _ in moved}
        own, _ = git_state.checkouts(objects, after, folder, self.project)
        if prefix + git_state.branch(objects, after, own) in edited:
            edited.add(f"{own}/HEAD")
        return edited | {
            path.removesuffix("tables.list") for path in edited if path.endswith("/reftable/tables.list")
        }

    def periods(self, checkpoint: Checkpoint, *, but_waits: bool) -> Iterator[tuple[str, str]]:
        """The trees around each stretch in which its run or a later one was open, oldest first."""
        return self._around(self._steps(checkpoint) - (self._idle_steps() if but_waits else set()))

    def changed_in_waits(self, checkpoint: Checkpoint, wanted: Wanted) -> list[str]:
        """Files, and git folders as a whole."""
        found = set()
        for before, after in self._around(self._steps(checkpoint) & self._idle_steps()):
            changes = {one: sides for one, sides in self.objects.diff(before, after).items() if wanted(one)}
            found |= {*self.files(changes), *(one for one in changes if any(map(is_large, changes[one])))}
            for folder in {place[0] for path in changes if (place := self.in_git(path))}:
                edited = self.edited_in_git(before, after, folder)
                if any(
                    not (git_state.SHARED.search(path) or git_state.UNREMARKABLE.search(path))
                    for path in edited
                ):
                    found.add(folder)
        return sorted(found)

    def _steps(self, checkpoint: Checkpoint) -> set[int]:
        """A step leads from the tree at its position to the next."""
        start = self.logged.index(checkpoint)
        later = (span for span in self._spans.values() if span[0] > start)
        return {at for span in ((start, self._spans[checkpoint.run][1]), *later) for at in range(*span)}

    def _idle_steps(self) -> set[int]:
        """An agent waited, and no other was in a turn, nor was a run open that began meanwhile."""
        idle, latest = set(), dict[str, int]()
        waiting = {at for span in waits(self.logged) for at in range(*span)}
        for at, one in enumerate(self.logged):
            latest = {run: its for run, its in {**latest, one.run: at}.items() if self._spans_over(run, at)}
            kinds = [self.logged[its].kind for its in sorted(latest.values())]
            if at in waiting and kinds[-1:] == [WAIT] and TURN not in kinds:
                idle.add(at)
        return idle

    def _spans_over(self, run: str, at: int) -> bool:
        return at in range(*self._spans.get(run, (0, 0)))

    def _around(self, steps: set[int]) -> Iterator[tuple[str, str]]:
        for is_in, row in groupby(range(len(self.logged)), steps.__contains__):
            if is_in and (ats := list(row)):
                yield self._trees[ats[0]], self._trees[ats[-1] + 1]

    def matters(self, path: str, old: Node | None, new: Node | None) -> bool:
        """Not a new dependency folder, nor an index that `git status` has refreshed."""
        if path.endswith("/index") and self.in_git(path):
            return not git_state.same_staged(self.objects, old, new)
        return is_lent(new) or any(one and not is_missing(one) for one in (old, new))


def is_lent(node: Node | None) -> bool:
    return bool(node and is_left_out(node) and node.digest == LENT)


def is_missing(node: Node | None) -> bool:
    return is_left_out(node) and not is_large(node)
