import shlex

from aibox.network.inside.messages import LogEntry
from aibox.network.watch import refusals


def refused(host, port=443, why="unlisted"):
    return LogEntry(0, "CONNECT", host, port, why, 0, 0)


def test_the_command_allows_what_was_refused_and_no_more():
    hosts = ["a.test", "a.test", "npm", "*.com", "10.0.0.0/8", "$(id).test", "--help", "%1B[2J", "[fd00::1]"]
    command = refusals([*map(refused, hosts), refused("a.test", 22)], "my shop").splitlines()[-1]
    assert shlex.split(command) == [
        "aibox",
        "-C",
        "my shop",
        "net",
        "allow",
        "a.test",
        "npm:443",
        "fd00::1",
        "a.test:22",
    ]


def test_a_denied_host_is_not_brought_up_again():
    assert refusals([refused("a.test", why="denied")]) == ""


def test_a_flood_is_cut_short():
    assert "h9.test and 990 more" in refusals(refused(f"h{number}.test") for number in range(1000))
