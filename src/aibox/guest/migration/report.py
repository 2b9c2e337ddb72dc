"""What a migration did, or would do."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Moved:
    old: str
    new: str
    merged: bool  # the new path had a project already


@dataclass
class Report:
    changed: list[str] = field(default_factory=list)  # parts of the store
    conversations: dict[str, int] = field(default_factory=dict)  # new ones, by project
    moved: list[Moved] = field(default_factory=list)
    identical: int = 0
    both_kept: list[tuple[str, str]] = field(default_factory=list)  # the file that stays, and the other
    left: list[str] = field(default_factory=list)  # kept in the store, where no sandbox sees it
