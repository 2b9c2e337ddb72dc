"""Build, compare and interrupt stores that are plain directories."""

import hashlib
import io
import itertools
import json
import os
import signal
import stat
import sys
import tarfile
import traceback
from pathlib import Path
from unittest import mock

from aibox.backup.inside import create, restore
from aibox.backup.inside.migrate import apply, plan, send
from aibox.store import layout
from aibox.store.inside import swap
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

FROZEN = Path(__file__).parent / "frozen"
SHOP, BLOG = "/code/shop", "/code/blog"
_CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.link", "os.symlink"}
# It waits for the whole disk, and guards against nothing but a power cut.
_no_flush = mock.patch.object(swap, "flush", lambda folder: None)


def build(root, files):
    """Text becomes a file, a dict JSON, a list JSON lines, and a Path a link to it."""
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif isinstance(content, list):
            path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in content))
        else:
            path.write_text(json.dumps(content) if isinstance(content, dict) else content)
    return root


def project(path, files):
    """The files of a project in layout 3, from those of its home."""
    home = {f"{layout.home(path)}/{name}": content for name, content in files.items()}
    return {f"{layout.project(path)}/{layout.PATH_FILE}": path, **home}


def store(root, *groups):
    return build(root, {layout.MARKER: "3\n"} | {name: it for group in groups for name, it in group.items()})


def login(token):
    return {"shared/claude-login/.credentials.json": {"claudeAiOauth": {"refreshToken": token}}}


def said(text, cwd):
    return [{"type": "mode"}, {"type": "user", "cwd": cwd, "message": {"role": "user", "content": text}}]


def snapshot(root, *, times=True):
    """All that a backup promises to keep of each entry, hard links included."""
    found, first_names = {}, {}
    for folder, folders, files, handle in os.fwalk(root):
        folders.sort()
        for name in sorted(folders + files):
            path = os.path.relpath(os.path.join(folder, name), root)
            info, content = os.lstat(name, dir_fd=handle), None
            if stat.S_ISREG(info.st_mode):
                with open(os.open(name, os.O_RDONLY, dir_fd=handle), "rb") as file:
                    digest = hashlib.file_digest(file, "md5").hexdigest()
                content = (digest, first_names.setdefault(info.st_ino, path))
            elif stat.S_ISLNK(info.st_mode):
                content = os.readlink(name, dir_fd=handle)
            time = info.st_mtime_ns if times and path not in swap.GROUPS else None
            found[path] = (stat.filemode(info.st_mode), info.st_uid, time, content)
    return found


def texts(root):
    """All that can be read below a folder, as one text."""
    return "\n".join(path.read_text() for path in root.rglob("*") if path.is_file())


def job(root, given=b""):
    return Job(root, io.BytesIO(given), io.BytesIO())


def back_up(root, *, gzip=False, expect_changes=False, host=lambda question, folder: question != create.RUNS):
    writing = job(root)
    writing.ask = host
    create.write(writing, "1.2.3", gzip, expect_changes)
    return writing.output.getvalue()


def stage(root, archive, project=None, maps=(), **options):
    root.mkdir(exist_ok=True)
    return restore.stage(job(root, archive), project, maps, **options)


@_no_flush
def restore_into(root, archive, project=None, maps=(), **options):
    staged = stage(root, archive, project, maps, **options)
    restore.swap_in(job(root, swap.READY), staged.name)
    return staged


@_no_flush
def migrate(root, *folders, maps=(), dry_run=False):
    root.mkdir(exist_ok=True)
    stream, names = io.BytesIO(), [str(folder) for folder in folders]
    for folder in folders:
        send(folder, stream)
    if dry_run:
        return plan(job(root, stream.getvalue()), names, maps).report
    return apply(job(root, swap.READY + stream.getvalue()), names, maps, None).report


def tar_of(*members):
    """An archive by `tarfile`, of (name, content) or (name, type, link)."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, *rest in members:
            info, data = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                data = rest[0].encode()
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def use(root):
    """What any command does first."""
    with opened(root, old=True):
        pass


def killed_at(step, work):
    """Run `work` in a process that gets SIGKILL before its nth change to a disk. False if it ended first."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps = itertools.count()

    def count(event, _):
        if event in _CHANGES and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        os.fsync = lambda handle: None
        sys.addaudithook(count)
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
