"""The causes that keep bubblewrap from starting, and the order of mounts."""

from pathlib import Path

import pytest

from aibox.core.plan import Mount, mask
from aibox.runtimes.bwrap import bubblewrap


@pytest.mark.parametrize(
    ("file", "text", "fix"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "kernel.unprivileged_userns_clone=1"),
        ("proc/sys/user/max_user_namespaces", "0\n", "user.max_user_namespaces=15000"),
        (".dockerenv", "", "--security-opt"),
        ("proc/sys/user/max_user_namespaces", "15000\n", "needs user namespaces"),
    ],
)
def test_each_cause_has_its_fix(tmp_path, file, text, fix):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    assert fix in bubblewrap.cannot_start("", tmp_path).hint
    assert bubblewrap.APPARMOR_PROFILE.exists()


def test_masks_come_last_but_for_one_that_holds_the_project():
    mounts = [
        mask("/tools/.npmrc", folder=False),
        Mount("/usr/home/me/shop", "/usr/home/me/shop", "rw"),
        mask("/usr/home/me", folder=True),
        Mount("/usr", "/usr", "ro"),
    ]
    assert " ".join(bubblewrap.mount_options(mounts, Path("/store"), Path("/empty"))) == (
        "--ro-bind /usr /usr --tmpfs /usr/home/me --bind /usr/home/me/shop /usr/home/me/shop "
        "--ro-bind /empty /tools/.npmrc --remount-ro /usr/home/me"
    )
