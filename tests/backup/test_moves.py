"""A project's folder is renamed, or another takes its path."""

import os
import shutil

import pytest

from aibox.backup import moves
from aibox.config.folders import remember_identity
from aibox.context import Context
from aibox.core.arguments import parse
from aibox.core.ui import Silent


@pytest.mark.parametrize("runtime", ["docker"])
def test_a_renamed_project_is_offered_its_home_and_settings(machine, shop, terminal):
    machine.configure('[projects."~/code/shop"]\nhide = [".env"]\n')
    (shop.path / ".env").write_text("secret")
    shop.shell("echo remembered > ~/note")
    shop.path.rename(shop.path.with_name("store"))
    assert "aibox migrate --map" in machine.project("store").run("cat", ".env", code=125).stderr
    screen = terminal(machine.project("store"))
    screen.type("aibox shell 'cat ~/note .env'; echo ended")
    screen.expect(r"code/shop is now at .*code/store. Move its home.*\[y/N\]")
    screen.type("y")
    screen.expect("^remembered\nended")
    assert machine.project("shop").shell("cat ~/note", code=1).stdout == ""


@pytest.mark.parametrize("runtime", ["bwrap"])
def test_a_script_is_told_of_a_move_and_of_a_new_folder_at_an_old_path(machine, shop):
    shop.shell("echo remembered > ~/note")
    shop.path.rename(moved := shop.path.with_name("store"))
    command = f"aibox migrate --map {shop.path}={moved}"
    assert command in machine.project("store").run("true").stderr
    for words, code in ((["run", "true"], 125), (["work", "list"], 1), (["rm", "--purge", "--yes"], 1)):
        assert command in machine.project("shop").aibox(*words, code=code).stderr
    machine.aibox(*command.split()[1:], "--yes")
    done = machine.project("store").shell("cat ~/note")
    assert (done.stdout, "migrate" in done.stderr) == ("remembered\n", False)

    moved.rename(moved.with_name("old"))
    machine.project("store").aibox("rm", "--yes")
    assert machine.project("store").shell("cat ~/note").stdout == "remembered\n"

    shutil.rmtree(moved)
    cloned = machine.project("store")
    assert "another folder than the last one" in cloned.run("true").stderr
    assert cloned.aibox("create").stderr == "The sandbox store is ready.\n"


def test_a_first_launch_beside_another_does_not_take_its_folder_for_moved(offline, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(offline.env))
    (folder := offline.home / "shop").mkdir()
    context, read = Context(parse(["-C", str(folder)]).options, Silent()), moves._read

    def read_just_before_the_other_writes(record):
        found = read(record)
        remember_identity(context.folders, str(folder))
        return found

    monkeypatch.setattr(moves, "_read", read_just_before_the_other_writes)
    monkeypatch.setattr(moves, "_stored_projects", lambda _: {str(folder)})
    assert moves.follow(context) is context
