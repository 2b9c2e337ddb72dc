"""What the host makes of the records in a home, which a sandbox may have written anything into."""

import json
import os
import threading
import time
from types import SimpleNamespace

import pytest

from aibox.core import inside, presence
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree
from aibox.core.names import hash6
from aibox.detached.inside import records
from aibox.detached.inside.attach import DETACH_KEY
from aibox.detached.inside.records import Program, Snapshot
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job
from tests.support.waiting import until

SHOP, BLOG = hash6("/shop"), hash6("/blog")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, None, None)


def home(job, path, workspace=None):
    projects.claim(job.root, path)
    (folder := job.root / layout.home(path, workspace)).mkdir(parents=True, exist_ok=True)
    return folder


def record(folder, name, screen="", code=0, started=1):
    records.write(Snapshot(Program(name, ["make"], "", started, code), screen), folder)
    return folder / records.FOLDER / name


def test_a_program_runs_for_as_long_as_its_pty_host_holds_the_lock(tmp_path):
    lock = presence.hold(record(tmp_path, f"{SHOP}-aaaa", code=None) / records.LOCK)
    assert records.programs(tmp_path)[0].running
    os.close(lock)
    assert records.programs(tmp_path)[0].exit_code == 137


def test_in_a_pod_with_its_own_kernel_a_program_runs_for_as_long_as_it_renews_a_lease(tmp_path, monkeypatch):
    monkeypatch.setenv(inside.OWN_KERNEL, inside.IN_A_POD)
    lock = record(tmp_path, f"{SHOP}-aaaa", code=None) / records.LOCK
    may_renew = threading.Semaphore(0)  # in place of the pause between renewals
    monkeypatch.setattr(
        presence, "time", SimpleNamespace(time=time.time, sleep=lambda _: may_renew.acquire())
    )
    os.close(presence.hold(lock))  # no other node sees it
    os.utime(f"{lock}.lease", (0, 0))
    assert records.programs(tmp_path)[0].exit_code == 137
    may_renew.release()
    until(lambda: records.programs(tmp_path)[0].running)


def test_a_sandbox_cannot_claim_the_id_of_another(job):
    name = f"{SHOP}-aaaa"
    record(home(job, "/blog"), name, "by the blog")
    record(home(job, "/shop", "fix"), name, "by a workspace")
    assert records.everywhere(job) == []
    with pytest.raises(AiboxError, match="no detached program"):
        records.last_snapshot(job, name)
    record(home(job, "/shop"), name, "its own")
    assert records.last_snapshot(job, name).screen == "its own"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b'{"argv": ["ma\xff'),
        lambda path: path.write_text("[" * 100_000),
        lambda path: path.write_text('{"argv": 1}'),
        os.mkfifo,
        os.mkdir,
        lambda path: path.symlink_to(f"../{SHOP}-good/{records.RECORD}"),
    ],
    ids=["cut off", "nested", "wrong type", "pipe", "folder", "link"],
)
def test_a_damaged_record_hides_no_other(job, spoil):
    record(home(job, "/shop"), f"{SHOP}-good")
    (path := record(home(job, "/shop"), f"{SHOP}-evil") / records.RECORD).unlink()
    spoil(path)
    assert [placed.program.id for placed in records.everywhere(job)] == [f"{SHOP}-good"]


def test_odd_values_become_plain_ones(tmp_path):
    odd = {"argv": ["a\ud800", 1], "tag": [], "started": 1e300, "exit_code": 256, "screen": None}
    (record(tmp_path, f"{BLOG}-aaaa") / records.RECORD).write_text(json.dumps(odd))
    assert records.snapshots(tmp_path) == [Snapshot(Program(f"{BLOG}-aaaa", ["a?", ""], "", 0, 137), "")]


def test_a_last_screen_outlives_its_workspace(job):
    record(home(job, "/shop", "copy-1"), f"{SHOP}-copy-1-aaaa", "all passed\n", code=3)
    records.rescue(job.root, "/shop", "copy-1")
    remove_tree(job.root / layout.sandbox("/shop", "copy-1"))
    assert records.last_snapshot(job, f"{SHOP}-copy-1-aaaa").screen == "all passed\n"
    assert [(each.workspace, each.program.exit_code) for each in records.everywhere(job)] == [("copy-1", 3)]


def test_only_the_oldest_ended_programs_are_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_ENDED", 3)
    lock = presence.hold(record(tmp_path, f"{SHOP}-runs", code=None, started=0) / records.LOCK)
    for number in range(1, 5):
        record(tmp_path, f"{SHOP}-000{number}", started=number)
    records.create_folder(SHOP, tmp_path)
    assert [program.id[-4:] for program in records.programs(tmp_path)] == ["runs", "0003", "0004"]
    os.close(lock)


@pytest.mark.parametrize("name", ["", "..", f"{SHOP}-aaaa/../x", f"{SHOP}-aaaa\n", "claude", SHOP])
def test_what_is_no_id_names_no_sandbox(name):
    assert records.sandbox_of(name) is None


def test_the_detach_key_is_known_in_every_keyboard_protocol():
    assert all(map(DETACH_KEY.fullmatch, [b"\x1c", b"\x1b[92;5u", b"\x1b[92;133:1u", b"\x1b[27;5;92~"]))
    assert not any(map(DETACH_KEY.search, [b"\\", b"\x1b[92u", b"\x1b[92;3u", b"\x1b[92;5:3u"]))
