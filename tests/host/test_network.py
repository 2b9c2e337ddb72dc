from ipaddress import IPv4Address

from aibox.host import network

FIB_TRIE = """\
Id 52:
  |-- 10.207.0.0
     /20 universe UNICAST
Main:
  +-- 0.0.0.0/0 3 0 5
     |-- 0.0.0.0
        /0 universe UNICAST
     +-- 192.168.1.0/24 2 0 2
        |-- 192.168.1.0
           /32 link BROADCAST
           /24 link UNICAST
"""
NETSTAT = """\
Routing tables

Internet:
Destination        Gateway            Flags               Netif Expire
default            192.168.1.1        UGScg                 en0
10.8/14            10.8.0.1           UGSc                utun3
127                127.0.0.1          UCS                   lo0
192.168.1          link#11            UCS                   en0      !
192.168.1.7        0:11:22:33:44:55   UHLWI                 en0   1181
"""


def test_linux_routes_come_from_every_table():
    found = list(map(str, network.from_fib_trie(FIB_TRIE)))
    assert found == ["10.207.0.0/20", "0.0.0.0/0", "192.168.1.0/32", "192.168.1.0/24"]


def test_macos_routes_are_spelled_out():
    found = list(map(str, network.from_netstat(NETSTAT)))
    assert found == ["10.8.0.0/14", "127.0.0.0/8", "192.168.1.0/24", "192.168.1.7/32"]


def test_this_machine_routes_its_loopback_and_the_default_route_does_not_count():
    found = network.routed()
    assert any(IPv4Address("127.0.0.1") in route for route in found)
    assert all(route.prefixlen for route in found)
