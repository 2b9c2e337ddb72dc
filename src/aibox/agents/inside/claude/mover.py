"""Claude Code names a project in `.claude.json`, in its messages, and in the folder that holds them."""

from pathlib import Path

from aibox.agents.inside.claude.transcripts import transcript_folder
from aibox.agents.inside.transcripts import Json, fields
from aibox.backup.inside import claude_folder
from aibox.backup.inside.claude_folder import STATE
from aibox.backup.inside.draft import Draft, Maps, as_json, combine_lines, entries, is_folder, read_json
from aibox.backup.inside.merge import ANY_HOME, Combine, put
from aibox.store import layout


def follow(draft: Draft, home: str, old: str, maps: Maps) -> None:
    state = read_json(draft.edit(f"{home}/{STATE}")) or {}
    before = fields(state.get("projects"))
    after: Json = {}
    for path, entry in before.items():
        after[maps.apply(path)] = fields(entry) | after.get(maps.apply(path), {})
    if after != before:
        draft.rewrite(draft.edit(f"{home}/{STATE}"), as_json(state | {"projects": after}))
    if not is_folder(config := draft.edit(f"{home}/.claude")):
        return
    claude_folder.remap(draft, config / "history.jsonl", maps, "project")
    found = [claude_folder.paths_in(folder, {old, *before}) for folder in entries(config / "projects")]
    for entry, path in (pair for paths in found for pair in paths.items()):
        claude_folder.remap(draft, entry, maps)
        if (name := transcript_folder(maps.apply(path))) != entry.parent.name:
            put(draft, entry, f"{home}/.claude/projects/{name}/{entry.name}")
            if not entries(entry.parent):
                entry.parent.rmdir()


def _newest_wins(draft: Draft, source: Path, name: str) -> bool | None:
    """For `.claude.json`, where a file's time stands for that of its entries."""
    target = draft.edit(name)
    theirs, ours = read_json(source), read_json(target)
    if theirs is None or ours is None:
        return None
    times = source.stat().st_mtime_ns, target.stat().st_mtime_ns
    older, newer = (ours, theirs) if times[0] > times[1] else (theirs, ours)
    projects = dict(fields(older.get("projects")))
    for path, entry in fields(newer.get("projects")).items():
        projects[path] = fields(projects.get(path)) | fields(entry)
    merged = older | newer | {"projects": projects}
    if merged != ours:
        draft.write(name, as_json(merged), mtime_ns=max(times))
    return merged != ours


def _all_servers(draft: Draft, source: Path, name: str) -> bool | None:
    theirs, ours = read_json(source), read_json(draft.edit(name))
    if theirs is None or ours is None:
        return None
    offered, known = fields(theirs.get("mcpServers")), fields(ours.get("mcpServers"))
    if added := offered.keys() - known.keys():
        draft.write(name, as_json(ours | {"mcpServers": offered | known}), mode=0o644)
    return bool(added) if all(known.get(key, it) == it for key, it in offered.items()) else None


COMBINED: dict[str, Combine] = {
    ANY_HOME + r"\.claude\.json": _newest_wins,
    ANY_HOME + r"\.claude/history\.jsonl": combine_lines,
    layout.PROFILE + r"/mcp\.json": _all_servers,
}
