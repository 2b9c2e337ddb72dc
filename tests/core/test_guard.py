import pytest

from aibox.core.guard import Guard

GUARD = Guard(("/home/me",), ("/home/me/.ssh", "/home/me/.config/gh"), ("/run/docker.sock",))


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/", "whole machine"),
        ("/home", "holds your home"),
        ("/home/me", "is your home"),
        ("/home/me/.ssh", "secrets"),
        ("/home/me/.ssh/keys", "secrets"),
        ("/home/me/.config", "secrets"),
        ("/run", "controls the sandboxes"),
        ("/usr", "sandbox's own"),
        ("/proc/1", "sandbox's own"),
    ],
)
def test_refused(path, reason):
    assert reason in GUARD.objection(path)
    assert reason in GUARD.objection("/harmless/link", path)


@pytest.mark.parametrize(
    "path", ["/home/me/code", "/home/me/.sshx", "/home/me2", "/usr/src/app", "/etc/nginx"]
)
def test_allowed(path):
    assert GUARD.objection(path) is None


def test_case_does_not_matter_where_the_file_system_ignores_it():
    assert Guard(("/Users/me",), ("/Users/me/.ssh",), (), ignore_case=True).objection("/users/ME/.SSH")
