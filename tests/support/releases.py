"""Another aibox on a test's machine: an earlier release, or this one with changes."""

import copy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from aibox.runtimes import shipped


def released(machine, commit):
    """The same machine, where `aibox` is that commit of this repository."""
    (tree := machine.root / commit).mkdir()
    top = Path(__file__).parents[2]  # another user's, in the rootless lab
    git = ["git", "-c", f"safe.directory={top}", "-C", top, "archive", commit, "src", "images"]
    subprocess.run(["tar", "-xC", tree], input=subprocess.check_output(git), check=True)
    return _installed(machine, tree)


def changed(machine, files):
    """The same machine, where `aibox` has these texts, by their paths in a checkout."""
    tree = machine.root / "changed"
    shutil.copytree(shipped.PACKAGE, tree / "src/aibox", ignore=shutil.ignore_patterns("images"))
    shutil.copytree(shipped.IMAGES, tree / "images")
    for place, text in files.items():
        (tree / place).write_text(text)
        (tree / place).chmod(0o755)
    return _installed(machine, tree)


def _installed(machine, tree):
    """In an environment of its own, which borrows the libraries of this one."""
    venv.create(tree / "env", symlinks=True)
    [packages] = tree.glob("env/lib/*/site-packages")
    (packages / "aibox.pth").write_text(f"{tree / 'src'}\n{sysconfig.get_path('purelib')}\n")
    other = copy.copy(machine)
    other.command = [str(tree / "env/bin" / Path(sys.executable).name), "-P", "-m", "aibox"]
    return other
