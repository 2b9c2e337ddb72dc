"""`aibox cp`, on plain folders."""

import io
import os
from pathlib import Path, PurePosixPath

import pytest

from aibox.core import tree
from aibox.core.errors import AiboxError
from aibox.core.tree import Entry
from aibox.runtimes.inside import transfer
from aibox.runtimes.inside.transfer import Place
from aibox.sandboxes.cp import Incoming
from tests.workspaces.plain import listing, sh, write


def spooled(entries):
    tree.send(entries, spool := io.BytesIO())
    return spool


def receive(spool, root, dest, name="from", slash=False):
    place = Place(root, PurePosixPath(dest))
    incoming = Incoming(
        spool, transfer.target_of(place, name, next(transfer.entries(spool)), must_be_folder=slash)
    )
    transfer.write(incoming.entries, incoming.target)
    return incoming.left_out


def cp(root, source, dest, **options):
    spool = spooled(transfer.read(Place.following(f"{root}/{source}")))
    return receive(spool, root, dest, **{"name": Path(source).name} | options)


def files(folder):
    return {name: body for name, (_, body) in listing(folder, git=True).items() if body is not None}


def test_a_folder_goes_into_one_that_exists_and_else_gets_the_new_name(tmp_path):
    write(tmp_path, {"from/a": "new", "from/sub/b": "2", "to/from/a": "old", "to/from/mine": "3"})
    (tmp_path / "to/from/a").chmod(0o600)
    cp(tmp_path, "from", "to")
    assert files(tmp_path / "to") == {"from/a": b"new", "from/sub/b": b"2", "from/mine": b"3"}
    assert listing(tmp_path / "to")["from/a"][0] == "-rw-------"
    cp(tmp_path, "from", "named", slash=True)
    cp(tmp_path, "from/sub", "named", name="")
    cp(tmp_path, "from/a", "named/c")
    assert set(files(tmp_path / "named")) == {"a", "sub/b", "b", "c"}


@pytest.mark.parametrize(
    ("setup", "source", "dest", "why"),
    [
        ("mkdir -p to/from/z", "from", "to", "is a folder, and a file would replace it"),
        ("ln -s ../../outside to/from/sub", "from", "to", "is a link, and a folder would replace it"),
        ("mkfifo to/from/z", "from", "to", "is a special file"),
        (":", "from", "to/from/a", "is a file, and a folder would replace it"),
        (":", "from/a", "absent/a", "cannot write|there is no folder"),
        (":", "from/a", "absent/", "is not a folder"),
        (":", "absent", "to", "cannot read .*absent: No such file"),
    ],
)
def test_what_stands_in_the_way_changes_nothing(tmp_path, setup, source, dest, why):
    write(tmp_path, {"from/a": "new", "from/sub/b": "2", "from/z": "3", "to/from/a": "old", "outside/x": "4"})
    sh(tmp_path, setup)
    before = listing(tmp_path)
    with pytest.raises(AiboxError, match=why):
        cp(tmp_path, source, dest, slash=dest.endswith("/"))
    assert listing(tmp_path) == before


def test_the_host_gets_no_way_out_no_special_file_no_setuid_and_nothing_that_git_runs(tmp_path):
    write(tmp_path, {"from/d/a": "1", "from/over": "new", "outside": "mine", "to/from/old/.git/HEAD": "mine"})
    write(
        tmp_path / "from", dict.fromkeys(["old/.git/HEAD", "wt/.git", "r/.git/config", "r/.git/hooks/x"], "1")
    )
    write(tmp_path / "from", {"r/.git/refs/heads/config": "1"})
    links = "ln -s ../d/a d/fine; ln -s .. d/up; ln -s up/.. d/trick; ln -s ../.. d/out; ln -s /etc abs"
    sh(tmp_path / "from", f"{links}; mkfifo pipe; chmod 6755 d/a; ln -s ../../outside ../to/from/over")
    left_out = {"d/trick", "d/out", "abs", "pipe", "old/.git", "wt/.git", "r/.git/config", "r/.git/hooks"}
    assert set(cp(tmp_path, "from", "to")) == left_out
    kept = {"d/a": b"1", "d/fine": "../d/a", "d/up": "..", "over": b"new", "r/.git/refs/heads/config": b"1"}
    assert files(tmp_path / "to/from") == kept | {"old/.git/HEAD": b"mine"}
    assert (tmp_path / "outside").read_text() == "mine"
    assert not os.stat(tmp_path / "to/from/d/a").st_mode & 0o7000


@pytest.mark.parametrize("path", ["..", "../x", "/x", "l/x", "a", "", "a\0b", "absent/x"])
def test_a_name_that_is_not_below_the_top_is_refused_before_anything_is_written(tmp_path, path):
    sent = [Entry("", "d", 0o755), Entry("a", "f", 0o644), Entry("l", "l", 0o777, 0, 1, [b"."])]
    with pytest.raises(AiboxError, match="no file"):
        receive(spooled([*sent, Entry(path, "f", 0o644)]), tmp_path, "to")
    assert not listing(tmp_path)


def test_a_stream_that_is_cut_overwrites_nothing(tmp_path):
    write(tmp_path, {"to": "old"})
    spool = spooled([Entry("", "f", 0o644, 0, 3, [b"new"])])
    with pytest.raises(AiboxError, match="halfway"):
        receive(io.BytesIO(spool.getvalue()[:-1]), tmp_path, "to")
    assert files(tmp_path) == {"to": b"old"}
