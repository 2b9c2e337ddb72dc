"""What is held back, on plain folders. A shell line stands for a sandbox's program."""

import os
import signal
import sys
from unittest.mock import MagicMock

import pytest

from aibox.access import changes, file_events, harmless, review, shadows, tripwire
from aibox.access.covers import Covers
from aibox.access.ledger import Ledger
from aibox.access.watched_files import Scope, places_among
from aibox.core.plan import Mount
from aibox.host.paths import ignores_case
from tests.support.waiting import until
from tests.workspaces.plain import sh, write


class Watched:
    def __init__(self, root):
        self.path = root / "shop"
        write(self.path, {".envrc": "export A=1", "notes": "mine"})
        sh(self.path, "git init -q -b main; git add .envrc; git commit -qm first")
        self.ledger = Ledger(root / "state", str(self.path))

    def run(self, line, *, sandbox=True):
        """Returns the notice."""
        self._sweep(False)
        sh(self.path, line)
        self._sweep(sandbox)
        return changes.notice(self.ledger)

    def shadow(self, name):
        """Returns the sandbox's copy."""
        self.ledger.set_shadows(shadows.wanted(self.ledger.scope, self.ledger.folder, []))
        for shadow in self.ledger.shadows:
            shadow.make()
        self.ledger.sync()
        return next(one.copy for one in self.ledger.shadows if one.path == self.path / name)

    @property
    def pending(self):
        return changes.names(changes.pending(self.ledger), str(self.path))

    def _sweep(self, sandbox):
        with self.ledger.open():
            self.ledger.add_places(places_among(map(str, self.path.parent.rglob("*"))))
            self.ledger.sync()
            self.ledger.sweep(lambda _: sandbox, forget_deleted=not sandbox)


@pytest.fixture
def shop(tmp_path):
    return Watched(tmp_path.resolve())


@pytest.mark.parametrize(
    ("key", "value", "passes"),
    [
        ("remote.origin.url", "git@example.com:a/b.git", True),
        ("remote.a.b.pushurl", "https://example.com/a", True),
        ("remote.origin.url", "ssh://[::1]/a", True),
        ("branch.fix/a.merge", "refs/heads/a", True),
        ("submodule.lib.update", "rebase", True),
        ("remote.origin.url", "ext::sh", False),
        ("branch.main.remote", "helper://a", False),
        ("remote.origin.url", "ssh://-oProxyCommand=a/b", False),
        ("submodule.lib.update", "!true", False),
        ("remote.origin.uploadpack", "a", False),
        ("core.worktree", "a", False),
        ("setting.of.tomorrow", "a", False),
    ],
)
def test_only_listed_settings_are_harmless(key, value, passes):
    assert harmless.is_git_setting(key, [value]) == passes


@pytest.mark.parametrize(
    ("line", "held"),
    [
        ("git init -q --bare b; git -C b config alias.a '!a'", "b/config: alias.a"),
        ("git worktree add -q w; echo ../../../c >.git/worktrees/w/commondir", ".git/worktrees/w/commondir"),
        ("mkdir a; echo gitdir: /elsewhere >a/.git", "a/.git"),
        ("mkdir a; ln -s /elsewhere a/.git", "a/.git"),
        ("rm -r .git/hooks; ln -s .. .git/hooks", ".git/hooks"),
        ("ln -s notes .mcp.json", ".mcp.json"),
        ("git config include.path ../notes", ".git/config: include.path"),
        ("echo '[broken' >>.git/config", ".git/config"),
        ("echo a >.git/hooks/a; chmod a-w .git/hooks", ".git/hooks/a"),
        ("""mkdir .claude; echo '{"env": {}}' >.claude/settings.x.json""", ".claude/settings.x.json"),
        ("mkdir -p .opencode/plugins; echo a >.opencode/plugins/a.js", ".opencode/plugins/a.js"),
        ("mkdir -p web/app; echo a >web/app/.envrc", "web/app/.envrc"),
        ("mkdir -p web/v; echo a >web/v/tasks.json; mv web/v web/.vscode", "web/.vscode/tasks.json"),
        ("mkdir web; ln -s .. web/.vscode", "web/.vscode"),
    ],
)
def test_what_no_mount_covers_is_set_aside_and_nothing_that_it_points_at(shop, line, held):
    assert shop.run(line) == f"warning: held back from this machine: {held}. See `aibox review`."
    assert shop.run("true") == ""
    assert (shop.path / "notes").read_text() == "mine"
    assert sh(shop.path, "git status --short .envrc") == ""
    [change] = changes.pending(shop.ledger)
    changes.settle(shop.ledger, [change], accept=True)
    assert os.path.lexists(change.path) and shop.pending == []


def test_ordinary_work_and_the_users_own_edits_raise_no_notice(shop):
    assert not shop.run("echo a >.git/hooks/pre-push; echo a >.mcp.json; git config a.b c", sandbox=False)
    assert not shop.run(
        """git init -q --bare ../origin; git remote add origin ../origin; git push -qu origin main
        git clone -q . inner; cp .git/hooks/pre-push inner/.git/hooks; git worktree add -q linked; git gc -q
        git -c protocol.file.allow=always submodule -q add ../origin lib 2>/dev/null || :; rm .envrc"""
    )
    assert sh(shop.path, "git config a.b; cat .mcp.json").split() == ["c", "a"]


def test_settings_in_a_dependency_or_in_a_folder_that_was_moved_raise_no_notice(shop):
    shop.run("mkdir api; echo mine >api/.envrc", sandbox=False)
    assert not shop.run("mv api server; mkdir -p node_modules/a; echo a >node_modules/a/.envrc")
    assert "server/.envrc" in shop.run("echo planted >server/.envrc; cp server/.envrc .mcp.json")
    assert (shop.path / "server/.envrc").read_text() == "mine\n"


def test_what_was_not_watched_before_is_the_users_even_while_a_program_runs(shop):
    shop.run("true")
    write(top := shop.path.parent, {"shop/api/.envrc": "mine", "out/.envrc": "mine too"})
    sh(top / "out", "git init -q; echo mine >.git/hooks/pre-push")
    mounts = [Mount(str(folder), str(folder), "rw") for folder in (shop.path, top / "out")]
    with shop.ledger.open() as ledger:  # as a watcher begins
        ledger.resume(places := places_among(map(str, top.rglob("*"))))
        ledger.widen(Scope.of(str(shop.path), mounts), places)
        ledger.sweep(lambda _: True)
    assert shop.pending == []
    shop.run("echo planted >../out/.envrc; echo planted >../out/.git/hooks/pre-commit")
    assert shop.pending == ["../out/.envrc", "../out/.git/hooks/pre-commit"]


def test_a_tracked_file_stays_with_a_notice_for_as_long_as_it_is_tracked(shop):
    said = shop.run("echo b >.envrc; echo a >.mcp.json; git add .mcp.json")
    assert said == "warning: changed, and run by this machine's tools: .envrc, .mcp.json. See `aibox review`."
    assert shop.run("git checkout -q .envrc") == "" and shop.pending == [".mcp.json"]


def test_a_file_that_leaves_the_index_during_a_run_is_set_aside(shop):
    shop.run("echo a >.mcp.json; git add .mcp.json")
    sh(shop.path, "git rm -q --cached .mcp.json")
    shop.ledger.sweep(lambda _: True)
    assert not (shop.path / ".mcp.json").exists() and shop.pending == [".mcp.json"]


def test_the_users_version_comes_back_though_the_file_was_seen_empty(shop):
    shop.run("echo mine >.mcp.json", sandbox=False)
    for line in (": >.mcp.json", "echo planted >.mcp.json"):
        sh(shop.path, line)
        shop.ledger.sweep(lambda _: True)
    assert (shop.path / ".mcp.json").read_text() == "mine\n"


def test_a_checkout_gets_time_to_update_the_index(shop):
    assert shop.run("touch .git/index.lock; echo a >.mcp.json") == "" and shop.ledger.is_waiting
    sh(shop.path, "rm .git/index.lock; git add .mcp.json")
    shop.ledger.sweep(lambda _: True)
    assert (shop.path / ".mcp.json").exists()


def test_an_agents_saved_permissions_stay(shop):
    assert "changed" in shop.run("""mkdir .claude; echo '{"permissions": {}}' >.claude/settings.local.json""")
    assert (shop.path / ".claude/settings.local.json").exists()


def test_a_change_to_a_copy_is_still_held_once_git_tracks_the_file(shop):
    shop.run("echo host >.mcp.json", sandbox=False)
    shop.shadow(".mcp.json").write_text("inside")
    sh(shop.path, "git add .mcp.json")
    shop.shadow(".git/config")
    assert [change.new[1] for change in changes.pending(shop.ledger)] == [b"inside"]


def test_a_husky_install_gives_one_line(shop):
    shop.run("mkdir -p .husky/_; git config core.hooksPath .husky/_", sandbox=False)
    write(shop.shadow(".husky/_"), {f"hook-{number}": "#!/bin/sh" for number in range(16)})
    assert (
        shop.run("true") == "warning: held back from this machine: .husky/_/: 16 files. See `aibox review`."
    )


def test_both_sides_changes_to_a_config_are_merged(shop):
    copy = shop.shadow(".git/config")
    sh(shop.path, f"git config -f {copy} user.name Inside; git config -f {copy} core.pager inside")
    shop.run(
        "git config core.editor host; git config --add remote.a.fetch 1; git config --add remote.a.fetch 2"
    )
    listed = [set(sh(shop.path, f"git config -f {file} -l").split()) for file in (".git/config", copy)]
    assert listed[1] - listed[0] == {"core.pager=inside"}
    assert {"user.name=Inside", "core.editor=host", "remote.a.fetch=1", "remote.a.fetch=2"} <= listed[0]

    copy.write_text("")
    assert "held back" in shop.run("true") and sh(shop.path, "git config user.name") == "Inside"


def test_a_copy_that_the_users_change_displaces_is_kept_and_its_links_lead_nowhere(shop):
    copy = shop.shadow(".git/hooks")
    write(copy, {"pre-push": "inside"})
    (copy / "post-merge").symlink_to(shop.path / "notes")
    shop.run("echo host | tee .git/hooks/pre-push .git/hooks/post-merge")
    assert sh(copy, "cat pre-push post-merge").split() == ["host", "host"]
    assert (shop.path / "notes").read_text() == "mine"
    assert b"inside" in [change.new[1] for change in changes.pending(shop.ledger)]


def test_pipes_loops_and_escapes_are_survived(shop):
    said = shop.run(
        "mkfifo .mcp.json; ln -s loop .git/hooks/loop; printf a >\"$(printf '.git/hooks/\\033[2J')\""
    )
    assert ".git/hooks/\\x1b[2J, .git/hooks/loop" in said and ".mcp.json is too large or not a plain" in said


@pytest.mark.parametrize("kind", [file_events.Watchdog, *[file_events.Inotify] * (sys.platform == "linux")])
def test_all_that_a_new_folder_holds_is_reported(tmp_path, kind):
    write(tmp_path, {"outside/a/b": "", "project/private/a": ""})
    events, seen = kind([f"{tmp_path}/project"], lambda folder: folder.endswith("/private")), set()
    assert events.walk() == {f"{tmp_path}/project/private"}
    sh(tmp_path, "touch project/private/b; chmod 300 outside/a; mv outside project/new")
    until(lambda: seen.update(events.read()) or f"{tmp_path}/project/new/a/b" in seen)
    sh(tmp_path, "touch project/new/a/c")
    until(lambda: seen.update(events.read()) or f"{tmp_path}/project/new/a/c" in seen)
    events.close()
    assert (tmp_path / "project/new/a").stat().st_mode & 0o777 == 0o700
    assert f"{tmp_path}/project/private/b" not in seen


def test_a_shadow_is_whole_before_it_is_mounted(shop):
    for shadow in (wanted := shadows.wanted(shop.ledger.scope, shop.ledger.folder, [])):
        shadow.make()
    [config] = [shadow for shadow in wanted if shadow.kind == "config"]
    assert config.copy.read_bytes() == (shop.path / ".git/config").read_bytes()


@pytest.mark.parametrize("mounts_hold", [True, False])
def test_a_change_under_a_mount_is_the_users_only_where_mounts_hold(shop, mounts_hold):
    shop.shadow(".git/config")
    shop.run("true")
    sh(shop.path, "git config core.pager cat; git remote add origin /a; echo true >.git/hooks/pre-commit")
    with shop.ledger.open() as ledger:
        ledger.sweep(lambda _: True, mounts_hold=lambda: mounts_hold)
        ledger.sync()
    assert shop.pending == ([] if mounts_hold else [".git/config: core.pager", ".git/hooks/pre-commit"])
    assert sh(shop.path, "git remote").strip() == "origin"
    with shop.ledger.open() as ledger:
        changes.settle(ledger, changes.pending(ledger), accept=True)
        ledger.sweep(lambda _: True, mounts_hold=lambda: mounts_hold)
        ledger.sync()
    assert sh(shop.path, "git config core.pager; cat .git/hooks/pre-commit").split() == ["cat", "true"]
    assert shop.pending == []


def test_a_disk_that_ignores_case_is_told_from_one_that_does_not(tmp_path):
    write(tmp_path, {"notes": ""})
    if not (tmp_path / "NOTES").exists():
        sh(tmp_path, "ln -s notes NOTES")
        assert not ignores_case(f"{tmp_path}/notes"), "a sandbox can make such a link"
        sh(tmp_path, "ln -f notes NOTES")
    assert ignores_case(f"{tmp_path}/notes") and ignores_case(f"{tmp_path}/notes/2026")


def test_a_name_that_only_unicode_folds_to_a_watched_one_is_watched(shop):
    name = ".claude/\u017fettings.json"  # on a Mac, this long s is an s
    assert name in shop.run(f"""mkdir .claude; echo '{{"hooks": {{}}}}' >{name}""")
    assert places_among(["/a/.v\u017fcode"]) == places_among(["/a/.vscode"])


def test_a_purge_keeps_all_that_is_held_back_and_nothing_else(shop):
    shop.run("echo mine >.git/hooks/pre-push")  # the user's, while the sandbox was active
    hooks, config = shop.shadow(".git/hooks"), shop.shadow(".git/config")
    sh(hooks, f"echo planted >pre-push; git config -f {config} core.pager more")
    shop.ledger.save()
    changes.purge(shop.ledger)
    assert sorted(os.listdir(shop.ledger.folder)) == ["ledger", "lock"]
    assert shop.pending == [".git/config: core.pager", ".git/hooks/pre-push", ".git/hooks/pre-push~1"]
    assert "planted" not in sh(shop.shadow(".git/hooks"), "cat * || :"), "the next sandbox starts clean"

    with shop.ledger.open() as ledger:
        changes.settle(ledger, changes.pending(ledger), accept=True)
    assert sh(shop.path, "cat .git/hooks/pre-push~1; git config core.pager").split() == ["mine", "more"]
    changes.purge(shop.ledger)
    assert os.listdir(shop.ledger.folder) == ["lock"]


def test_the_watcher_answers_under_a_path_too_long_for_a_socket(tmp_path):
    place = tmp_path / ("Application Support " * 6)
    tripwire.start(f"{place}/project")
    try:
        assert (place / tripwire.SOCKET).is_socket()
        pid = (place / "pid").read_text()
        tripwire.start(f"{place}/project")
        assert (place / "pid").read_text() == pid
    finally:
        os.kill(int((place / "pid").read_text()), signal.SIGKILL)


def test_nothing_is_lost_of_a_file_that_is_set_aside_while_the_user_writes_it(shop):
    shop.run("echo one >.mcp.json")
    shop.run("echo two >>.mcp.json")
    with open(shop.path / ".mcp.json", "wb", buffering=0) as file:
        file.write(b"three\n")
        shop._sweep(True)
        file.write(b"four\n")
    with shop.ledger.open() as ledger:
        ledger.follow_writers()
        changes.settle(ledger, changes.pending(ledger), accept=True)
        ledger.follow_writers()
    assert sh(shop.path, "cat .mcp.json~1 .mcp.json~2 .mcp.json").split() == ["one", "two", "three", "four"]


def held_texts(shop):
    return [change.new[1] for change in changes.pending(shop.ledger) if change.held]


def test_no_version_is_dropped_however_many_follow_it(shop):
    texts = [b"line\n" * number for number in range(1, 103)]  # each holds the one before
    for text in texts:
        assert bool(shop.ledger.excess(shop.ledger.set_aside)) == (text == texts[-1])
        shop.ledger.add_aside(shop.path / ".mcp.json", (0o100644, text))
    assert sorted(held_texts(shop)) == texts
    changes.settle(shop.ledger, changes.pending(shop.ledger), accept=False)
    shop.ledger.add_aside(shop.path / ".mcp.json", (0o100644, bytes(65_000_000)))
    assert shop.ledger.excess(shop.ledger.set_aside) == "over 64 MB of files"


def test_the_users_version_outlasts_a_later_setting_a_writer_and_a_look_at_the_review(shop):
    shop.run("git config core.pager mine")
    shop.run("git config core.pager other")
    with open(shop.path / ".mcp.json", "wb", buffering=0) as file:
        file.write(b"mine")
        shop._sweep(True)
        os.pwrite(file.fileno(), b"overwritten", 0)
        shop.ledger.follow_writers()
    shop.run("echo tracked >.mcp.json; git add .mcp.json")
    changes.settle(shop.ledger, [one for one in changes.pending(shop.ledger) if not one.held], accept=False)
    assert {b"[core]\n\tpager = mine\n", b"mine", b"overwritten"} <= {*held_texts(shop)}


def test_the_users_version_outlasts_the_sandboxs_use_of_it(shop):
    shop.run("echo mine >.git/hooks/pre-push; git config core.pager mine")
    hooks, config = shop.shadow(".git/hooks"), shop.shadow(".git/config")
    for shadow in shop.ledger.shadows:
        shop.ledger.hand_back(shadow)
    shop.run(f"chmod +x {hooks}/pre-push; git config -f {config} user.name A")
    assert shop.pending == [".git/config: core.pager", ".git/hooks/pre-push"]
    shop.run(f"echo other >{hooks}/pre-push; git config -f {config} core.pager other")
    assert {b"[core]\n\tpager = mine\n", b"mine\n"} <= {*held_texts(shop)}


def test_a_clone_keeps_the_hooks_of_the_users_template(shop, tmp_path, monkeypatch):
    write(
        tmp_path, {"template/hooks/pre-commit": "true", "config": f"[init]\ntemplateDir={tmp_path}/template"}
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    shop.run(f"git clone -q --template {tmp_path}/template . inner; echo other >inner/.git/hooks/pre-push")
    assert shop.pending == ["inner/.git/hooks/pre-push"]


def test_review_shows_the_files_that_a_setting_would_switch_on(shop):
    shop.run("mkdir h; echo a >h/pre-push; echo '#' >more; git config core.hooksPath h")
    shop.run("git config include.path ../more; git config --add include.path /etc/passwd")
    [change] = changes.pending(shop.ledger)
    assert [one.path.name for one in review._switched_on(change, shop.ledger)] == ["pre-push", "more"]


def test_the_watcher_makes_no_hooks_folder_under_the_users_rm_of_git(shop):
    shop.shadow(".git/config")
    covers = Covers(MagicMock(busy=False), MagicMock())
    covers.load(MagicMock(), shop.ledger, same_sandbox=False)
    covers.paused = "so that it mounts nothing"
    sh(shop.path, "rm -r .git/config .git/hooks")
    covers.sync(set())
    assert not (shop.path / ".git/hooks").exists()


def test_each_agents_hooks_servers_and_extensions_are_held_back(shop):
    names = [
        ".codex/hooks.json",
        ".github/extensions/a/extension.mjs",
        ".github/lsp.json",
        ".github/mcp.json",
        ".opencode/tools/a.ts",
        ".pi/extensions/a.ts",
        ".pi/extensions/b/index.ts",
        ".pi/extensions/c/package.json",
        ".pi/mcp.json",
        ".vscode/mcp.json",
    ]
    shop.run("; ".join(f"mkdir -p {os.path.dirname(name)}; echo planted >{name}" for name in names))
    assert sorted(shop.pending) == names
    assert sh(shop.path, "grep -rl planted . || :") == ""
