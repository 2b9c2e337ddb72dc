import io
import json
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from aibox.guest.archive import manifest
from aibox.guest.archive.omitted import IN_EACH_HOME, IN_THE_STORE
from aibox.guest.errors import Refused
from aibox.guest.files import remove_tree
from aibox.guest.store import layout
from tests.stores import older
from tests.stores.trees import SHOP, back_up, build, killed_at, project, restore_into, snapshot, store


def opened_tar(root):
    return tarfile.open(fileobj=io.BytesIO(back_up(root, gzip=True)))


def test_the_manifest_comes_first_and_the_checksums_last(tmp_path):
    with opened_tar(store(tmp_path, project(SHOP, {"a": "a"}))) as tar:
        first, *_, last = tar.getmembers()
        described, checksums = (json.load(tar.extractfile(it)) for it in (first, last))
    assert (first.name, last.name) == (f"./{manifest.MANIFEST}", f"./{manifest.CHECKSUMS}")
    assert (described["format"], described["layout"], described["version"]) == (1, 3, "1.2.3")
    assert [it["path"] for it in described["projects"]] == [SHOP]
    assert len(checksums["sha256"][layout.project(SHOP)]) == 64


def test_downloads_are_left_out_and_work_that_looks_like_them_is_not(tmp_path):
    kept = [
        f"{layout.home(SHOP)}/.cache/huggingface/token",
        f"{layout.home(SHOP)}/code/.cache/pip/mine",
        f"{layout.tree(SHOP, 'fix')}/.cache/pip/mine",
        f"{layout.private(SHOP)}/data/db",
    ]
    dropped = [f"{layout.home(SHOP, name)}/.npm/_cacache/x" for name in (None, "fix")]
    dropped += ["shared/agents/claude/x", "cache/index"]
    with opened_tar(store(tmp_path, project(SHOP, {}), dict.fromkeys(kept + dropped, ""))) as tar:
        names = {name.removeprefix("./") for name in tar.getnames()}
    assert names >= set(kept)
    assert not names & set(dropped)


def test_the_manual_lists_all_that_is_left_out():
    manual = (Path(__file__).parents[3] / "docs/store.md").read_text()
    assert [name for name in (*IN_EACH_HOME, *IN_THE_STORE) if f"`{name}`" not in manual] == []


def test_an_old_store_is_backed_up_as_it_is(tmp_path):
    before = snapshot(build(tmp_path, older.flat() | {"cache/mine": "the root is a home"}))
    with opened_tar(tmp_path) as tar:
        assert {name.removeprefix("./") for name in tar.getnames()} > set(before)
    assert snapshot(tmp_path) == before


def test_a_newer_store_is_refused(tmp_path):
    with pytest.raises(Refused, match="layout 4"):
        back_up(build(tmp_path, {layout.MARKER: "4\n"}))


def test_a_plain_user_keeps_files_that_they_made_unreadable():
    scratch = Path(tempfile.mkdtemp())
    scratch.chmod(0o777)

    def round_trip():
        if os.geteuid() == 0:
            os.setuid(1234)
        root = store(scratch / "before", project(SHOP, {"locked/file": "precious"}))
        for name in ("locked/file", "locked"):
            (root / layout.home(SHOP) / name).chmod(0)
        for _ in range(2):  # the second has to delete the first
            restore_into(scratch / "after", back_up(root))
        for top in (root, scratch / "after"):
            for name in ("locked", "locked/file"):
                assert (top / layout.home(SHOP) / name).stat().st_mode & 0o777 == 0
                (top / layout.home(SHOP) / name).chmod(0o700)
            assert (top / layout.home(SHOP) / "locked/file").read_text() == "precious"
        assert sorted(os.listdir(scratch / "after")) == [layout.MARKER, "projects"]

    try:
        back_up(store(scratch / "warm"))  # loads what the other user could not
        assert not killed_at(-1, round_trip)
    finally:
        remove_tree(scratch)
