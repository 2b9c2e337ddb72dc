"""The rules as data. Nothing here opens a connection."""

from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibox.core import host_rules
from aibox.core.host_rules import Rule, off_limits
from aibox.network.inside import squid
from aibox.network.inside.messages import Policy


def barred(address, *allowed, port=443):
    return any(ip_address(address) in network for network in off_limits(map(Rule.parse, allowed), port))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (" Example.COM. ", "example.com"),
        ("*.example.com:08443", "*.example.com:8443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("10.1.2.0/24", "10.1.2.0/24"),
        ("10.1.2.3/32:5432", "10.1.2.3:5432"),
        ("[FD00::1]:8443", "[fd00::1]:8443"),
        ("fd00::/8", "fd00::/8"),
        ("::ffff:10.1.2.3", "10.1.2.3"),
    ],
)
def test_an_entry_has_one_spelling(written, meant):
    assert str(Rule.parse(written)) == meant
    assert Rule.parse(meant) == Rule.parse(written)


@pytest.mark.parametrize(
    "entry",
    [
        *(
            "",
            "*",
            "*.",
            "a.*.com",
            "ex*.com",
            ".example.com",
            "a..b",
            "-n",
            "a b",
            "a\nhttp_access allow all",
        ),
        *("a.com/path", "a.com:0", "a.com:65536", "a.com:http", "user@a.com", "x" * 64 + ".com"),
        *("0.0.0.0/0", "::/0", "::ffff:0:0/96", "127.1", "0x7f000001", "2130706433", "300.1.1.1"),
    ],
)
def test_what_is_no_host_is_refused(entry):
    with pytest.raises(ValueError, match="should"):
        Rule.parse(entry)


def test_a_url_gets_the_entry_to_write_instead():
    with pytest.raises(ValueError, match=r"write example\.com:8443$"):
        Rule.parse("https://example.com:8443/path")


@given(st.text("ab0.:*/-[]% \n#\"'\\é", max_size=12))
def test_no_entry_can_add_a_word_to_squids_config(text):
    try:
        spelled = str(Rule.parse(text))
    except ValueError:
        return
    assert set(spelled) <= set("abcdefghijklmnopqrstuvwxyz0123456789.:*/-[]") and spelled[0] != "-"


@pytest.mark.parametrize(
    "address",
    [
        *("10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.65.254", "100.100.100.200", "fd00:ec2::254"),
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "169.254.169.254", "fe80::1", "168.63.129.16"),
        *("224.0.0.1", "255.255.255.255", "198.18.192.2"),
    ],
)
def test_a_name_may_lead_to_a_private_address_only_if_that_is_allowed_too(address):
    assert barred(address, "example.com", "*.example.com")
    assert not barred(address, address)


@pytest.mark.parametrize("address", ["198.51.100.1", "172.32.0.1", "100.128.0.1", "2001:db8::1"])
def test_other_addresses_need_no_entry(address):
    assert not barred(address)


def test_allowing_an_address_opens_neither_its_neighbours_nor_other_ports():
    assert barred("10.1.2.4", "10.1.2.3") and barred("10.1.3.0", "10.1.2.0/24")
    assert barred("10.1.2.3", "10.1.2.3:5432") and not barred("10.1.2.3", "10.1.2.3:5432", port=5432)
    assert barred("169.254.169.254", "10.0.0.0/8", "fc00::/7")


def test_squid_is_given_those_ranges_and_looks_up_no_name_before_it_is_allowed():
    policy = Policy("10.207.0.0/28", allow=("a.test", "10.1.2.3"), deny=("10.9.0.0/16", "b.test"))
    lines = squid.squid_rules(policy).splitlines()
    listed = [ip_network(line.split()[-1]) for line in lines if line.startswith("acl private_")]
    assert listed == off_limits([Rule.parse("10.1.2.3")], None)
    before = lines[: lines.index("http_access deny !name as_unlisted")]
    assert all(" -n " in line for line in before if " dst" in line)


@pytest.mark.parametrize(
    ("wider", "narrower", "covers"),
    [
        ("*.a.com", "b.a.com:22", True),
        ("*.a.com", "*.b.a.com", True),
        ("*.a.com", "a.com", False),
        ("*.a.com", "ba.com", False),
        ("a.com:22", "a.com", False),
        ("10.0.0.0/8", "10.1.0.0/16", True),
        ("10.0.0.0/8", "fd00::1", False),
    ],
)
def test_one_rule_covers_another(wider, narrower, covers):
    assert Rule.parse(wider).covers(Rule.parse(narrower)) == covers


@pytest.mark.parametrize("url", ["socks5://ann:secret@proxy.test:1080", "http://ann:secret@proxy.test:port"])
def test_a_proxy_that_squid_cannot_use_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="proxy variable") as refusal:
        squid.squid_rules(Policy(proxies={"https_proxy": url}))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        ("pip", "Did you mean pypi"),
        ("gihub", "Did you mean github"),
        ("10.1.2.3/8", "10.0.0.0/8"),
        ("ssh://git@git.example.org/x.git", "write git.example.org:22"),
        ("https://*.example.org", r"write \*.example.org"),
    ],
)
def test_a_likely_slip_is_refused_with_what_was_meant(slip, advice):
    with pytest.raises(ValueError, match=advice):
        host_rules.entry(slip)
