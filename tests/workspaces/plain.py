"""A project and a store as plain folders, with the store's jobs run in this process."""

import io
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from unittest.mock import Mock

from aibox.config.folders import Folders
from aibox.core.names import Project, Sandbox
from aibox.host import repository
from aibox.store import layout
from aibox.store.client import Wiring
from aibox.store.inside.job import Job
from aibox.workspaces.apply import WorkspaceClient
from aibox.workspaces.commit import check_out
from aibox.workspaces.create import Snapshot, send_snapshot
from aibox.workspaces.inside import changes
from aibox.workspaces.mounts import parts_of

GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "t@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def sh(folder, line):
    done = subprocess.run(["sh", "-ec", line], cwd=folder, env=GIT_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def listing(root, *, git=False):
    """Every entry, with its mode and contents."""
    found = {}
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if git or name != ".git"]
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            body = (
                os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            )
            found[str(path.relative_to(root))] = (stat.filemode(mode), body)
    return found


class PlainStore:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def call(self, job, *args):
        return self.stream(Wiring(), job, *args)

    def stream(self, wiring, job, *args):
        if wiring.feed and wiring.drain:
            return self._converse(wiring, job, *args)
        given = io.BytesIO()
        if wiring.feed:
            wiring.feed(given)
        given.seek(0)
        with TemporaryFile() as output:
            result = job(Job(self.root, given, output, _reported=float("inf")), *args)
            output.seek(0)
            if wiring.drain:
                wiring.drain(output)
        return result

    def _converse(self, wiring, job, *args):
        def feed(pipe):
            with suppress(BrokenPipeError), open(pipe, "wb") as stream:
                wiring.feed(stream)

        (stdin, given), (taken, stdout) = os.pipe(), os.pipe()
        with open(taken, "rb") as printed, ThreadPoolExecutor() as threads:
            ends = threads.submit(feed, given), threads.submit(wiring.drain, printed)
            try:
                with open(stdin, "rb") as fed, open(stdout, "wb") as output:
                    return job(Job(self.root, fed, output, _reported=float("inf")), *args)
            finally:
                for end in ends:
                    end.result()


class Bench:
    def __init__(self, root):
        self.root = root
        self.real = root / "shop"
        self.real.mkdir()
        self.store = PlainStore(root / "store")
        self.folders = Folders("test", *(root / name for name in ("config", "old", "data", "state", "cache")))
        self.ui = Mock(step=lambda label, routine=False: nullcontext(Mock()))

    def commit(self, files):
        write(self.real, files)
        sh(self.real, "git init -q -b main --template=; git add -A; git commit -qm first")

    def copy(self, name="one", base=None, **options):
        """Make a workspace, and return the folder of its files."""
        if base:
            scratch = Path(mkdtemp(dir=self.root))
            options["checkout"] = check_out(repository.find(self.real), str(self.real), base, "", scratch)
        parts = parts_of(self.real, repository.find(self.real))
        sandbox = Sandbox(Project(str(self.real)), name)
        send_snapshot(
            self.store, self.ui, sandbox, Snapshot(parts, **options), "", (os.getuid(), os.getgid())
        )
        return self.store.root / layout.tree(str(self.real), name)

    def client(self, name="one"):
        return WorkspaceClient(self.store, self.folders, self.ui, Project(str(self.real)), name)

    def apply(self, name="one", **options):
        return self.client(name).apply(**options)

    def branch(self, branch="agent", source=None):
        settings = {"user.name": "Me", "user.email": "me@example.com"}
        return self.client().branch(repository.find(self.real), branch, source, settings)

    def work(self, name="one"):
        [work] = self.store.call(changes.survey, str(self.real), name)
        assert not work.problem
        return self.client(name).with_undone(work)

    def changed(self):
        return {change.path: change.how for change in self.work().files}

    def drop(self, name="one", unless_work=False):
        stopped = Wiring(feed=lambda pipe: pipe.write(b"stopped\n[]\n"))
        return self.client(name).drop(stopped, unless_work=unless_work).kept_for
