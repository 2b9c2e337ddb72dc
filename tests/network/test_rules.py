"""The rules as data. Nothing here opens a connection."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibox.core import host_rules
from aibox.core.firewall import Firewall
from aibox.core.host_rules import Rule
from aibox.network import advice
from aibox.network.inside import policy
from aibox.network.inside.messages import LogEntry, Policy, Refusal


def verdict(rules, host, port=443, leads_to=None):
    """Why the gateway refuses, if it does, and the names that it looked up."""
    asked = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "resolve", lambda _, name, __: asked.append(name) or leads_to or [name])
        try:
            policy.permitted(rules, host, port, True)
        except Refusal as refusal:
            return refusal.refused, asked
    return None, asked


def barred(address, *allowed, port=443):
    rules = Policy("allowlist", allow=(f"example.com:{port}", *allowed))
    return verdict(rules, "example.com", port, [address])[0] == "private"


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
def test_no_entry_can_add_a_word_to_etc_hosts(text):
    try:
        spelled = str(Rule.parse(text))
    except ValueError:
        return
    assert set(spelled) <= set("abcdefghijklmnopqrstuvwxyz0123456789.:*/-[]") and spelled[0] != "-"


@pytest.mark.parametrize(
    "address",
    [
        *("10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.65.254", "100.100.100.200", "fd00:ec2::254"),
        *("169.254.169.254", "fe80::1", "168.63.129.16"),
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


@pytest.mark.parametrize("address", ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("net", ["allowlist", "internet", "open"])
def test_this_machines_loopback_is_only_for_a_base_url(address, net):
    listed = ("*.a.test", "127.0.0.0/8", "::1")
    rules = Policy(net, allow=listed, lent=("localhost:8000",), firewall=Firewall(allow=listed))
    assert verdict(rules, "b.a.test", 443, [address])[0] == "private"
    assert (
        verdict(rules, "localhost", 8001, [address])[0]
        and not verdict(rules, "localhost", 8000, [address])[0]
    )


def test_no_name_is_looked_up_before_it_is_allowed():
    rules = Policy("allowlist", allow=("*.a.test",), deny=("bad.a.test", "198.51.100.0/28"))
    assert verdict(rules, "b.test") == ("unlisted", []) and verdict(rules, "bad.a.test", 22) == ("denied", [])
    assert verdict(rules, "x.a.test", 22) == verdict(Policy("none"), "x.a.test") == ("unlisted", [])
    assert verdict(rules, "x.a.test", 443, ["198.51.100.1"]) == ("denied", ["x.a.test"])


def test_under_internet_a_name_leads_to_a_private_address_only_if_the_user_named_it():
    rules = Policy("internet", lent=("llm.test",), firewall=Firewall(own=("198.51.100.9",)))
    assert verdict(rules, "api.test", 443, ["198.51.100.1"])[0] is None
    assert verdict(rules, "api.test", 443, ["198.51.100.1", "10.0.0.1"])[0] == "private"
    assert verdict(rules, "api.test", 443, ["198.51.100.9"])[0] == "private"
    assert verdict(rules, "llm.test", 443, ["10.0.0.1"])[0] is None
    assert verdict(rules, "llm.test", 443, ["169.254.169.254"])[0] == "private"


@pytest.mark.parametrize(
    ("host", "direct"), [("a.test", True), ("x.a.test", True), ("xa.test", False), ("10.1.2.3", True)]
)
def test_no_proxy_is_read_as_curl_reads_it(host, direct):
    rules = Policy(
        "open", proxies={"all_proxy": "http://proxy.test", "no_proxy": "<local>, .a.test 10.0.0.0/8"}
    )
    assert (policy.proxy_for(rules, host, 443, True) is None) == direct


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


@pytest.mark.parametrize(
    ("host", "is_private"),
    [
        *((name, True) for name in ("wiki", "metadata.cloud.internal", "git.corp", "db.eu.company.test")),
        *((name, False) for name in ("www.elsewhere.test", "elsewhere.test", "www.company.test")),
    ],
)
def test_a_name_that_only_the_proxy_resolves_is_closed_if_it_seems_private(monkeypatch, host, is_private):
    dns = dict.fromkeys(("company.test", "www.company.test"), ("203.0.113.7",))
    monkeypatch.setattr(policy, "resolve", lambda _, name, port: [*dns.get(name, ())])
    rules = Policy("internet", proxies={"all_proxy": "http://proxy.test"})
    if is_private:
        with pytest.raises(Refusal, match="private"):
            policy.permitted(rules, host, 443, True)
        said = advice.by_gateway([LogEntry(0, "CONNECT", host, 443, "private", 0, 0)])
        rules = replace(rules, firewall=Firewall(allow=(said.rpartition("aibox net allow ")[2],)))
    assert policy.permitted(rules, host, 443, True) == [*dns.get(host, ())]
