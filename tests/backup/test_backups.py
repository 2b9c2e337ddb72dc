import os

import pytest

from aibox.backup.create import Backups
from aibox.backup.inside.compression import MAGIC


@pytest.fixture
def backups(tmp_path):
    return Backups(tmp_path / "backups", "aibox", "abc123")


def save(backups, ending="zst", reason=""):
    with backups.unfinished() as file:
        file.write(MAGIC[ending])
        return backups.finish(file, ending, reason)


def test_backups_made_in_one_second_all_stay_and_only_their_owner_reads_them(backups):
    paths = [save(backups, ending) for ending in ("zst", "gz", "zst")]
    assert sorted(backups.folder.iterdir()) == paths
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


def test_a_backup_that_fails_leaves_nothing(backups):
    with pytest.raises(KeyboardInterrupt), backups.unfinished() as file:
        file.write(b"half")
        assert [name[0] for name in os.listdir(backups.folder)] == ["."]
        raise KeyboardInterrupt
    assert os.listdir(backups.folder) == []


def test_what_a_killed_backup_left_is_cleared_and_a_twins_file_is_not(backups):
    with backups.unfinished() as twin:
        twin.write(b"going on")
        twin.flush()
        (abandoned := backups.folder / ".aibox-0123456789ab.part").write_text("half")
        save(backups)
        assert not abandoned.exists()
        assert backups.finish(twin, "zst").read_text() == "going on"


def test_pruning_deletes_only_this_stores_own_older_backups(backups):
    oldest, safety, kept = save(backups, "gz"), save(backups, reason="before-restore"), save(backups)
    others = {
        "aibox-20200101-000000-abc123.tar.zst": b"not an archive",
        "aibox-20200101-000000-abc123.tar.zst.copy": MAGIC["zst"],
        "aibox-20200101-000000-def456.tar.zst": MAGIC["zst"],
        "aibox-29990101-000000-abc123.tar.zst": MAGIC["zst"],
        "aibox-home-2.0.0-20200101-000000.tar.gz": MAGIC["gz"],
    }
    for name, data in others.items():
        (backups.folder / name).write_bytes(data)
    newest = save(backups)
    assert backups.prune(2, newest) == [oldest]
    assert set(os.listdir(backups.folder)) == {safety.name, kept.name, newest.name, *others}
