import pytest

from aibox.core import variables


@pytest.mark.parametrize(
    ("url", "inside"),
    [
        ("http://proxy.test:3128", "http://proxy.test:3128"),
        ("proxy.test:3128", "http://proxy.test:3128"),
        ("http://ann:pw@localhost:3128/", "http://ann:pw@host:3128/"),
        ("127.0.0.1:7890", "http://host:7890"),
        ("socks5://[::1]:1080", "socks5://host:1080"),
        ("http://localhost.test", "http://localhost.test"),
    ],
)
def test_a_proxy_gets_both_spellings_and_an_address_that_works_inside(url, inside):
    env = variables.passed_on({"HTTPS_PROXY": url}, "host")
    assert env["https_proxy"] == env["HTTPS_PROXY"] == inside


def test_a_sandboxs_own_servers_are_exempt_beside_the_users_hosts():
    env = variables.passed_on({"http_proxy": "http://localhost:1", "NO_PROXY": "a.test, .b.test"}, None)
    assert env["http_proxy"] == "http://localhost:1"
    assert {"a.test", ".b.test", "localhost", "127.0.0.1"} <= set(env["no_proxy"].split(","))


def test_without_a_proxy_nothing_is_set():
    assert variables.passed_on({"NO_PROXY": "a.test", "https_proxy": ""}, "host") == {}
