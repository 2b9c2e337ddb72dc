"""Hold a pod to its `net`. usage: pod.network NET MEANS SANDBOX GATEWAY

MEANS is `nftables`, `policy`, or empty under `open`. It answers as runtimes/inside/firewall.py says. With a
policy, it also answers `egress` with the rules for that, and `trial` as `policy.await_change` does.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from socket import socket
from typing import Any

from aibox.runtimes.inside import firewall, nftables
from aibox.runtimes.kubernetes.inside import bridge, policy

# All containers of a pod share these files, and root in the sandbox can write them.
_RESOLVER_FILES, _OWN_ROOT = ("hosts", "resolv.conf", "nsswitch.conf"), Path("/resolver")
_RESOLVE = """
import os, socket, sys, encodings.idna
os.chroot(sys.argv[1])
print(*{found[4][0] for found in socket.getaddrinfo(sys.argv[2], None, type=socket.SOCK_STREAM)})
"""
_SHUT = "meta l4proto tcp reject with tcp reset\nreject with icmpx admin-prohibited\n"
_NEIGHBOURS = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-advert } accept"


class PodKeeper(firewall.Keeper):
    def __init__(self, log: socket | None) -> None:
        (_OWN_ROOT / "etc").mkdir(parents=True)
        for name in _RESOLVER_FILES:
            shutil.copy(f"/etc/{name}", _OWN_ROOT / "etc")
        super().__init__(log)

    def resolvers(self) -> list[str]:
        return re.findall(
            r"^nameserver +([\w.:]+)", (_OWN_ROOT / "etc/resolv.conf").read_text(), re.MULTILINE
        )

    def resolve(self, name: str) -> list[str]:
        """By the files as they were at the start, or a sandbox could point an allowed name anywhere."""
        python = Path(__file__).parents[5] / "libexec/python3"
        done = subprocess.run([python, "-ISc", _RESOLVE, _OWN_ROOT, name], capture_output=True, text=True)
        return sorted(done.stdout.split())

    def answer(self, question: dict[str, Any]) -> object:
        if "set" in question:  # the node and the API server are closed, even at public addresses
            question["set"]["own"] += _addresses("NODE_ADDRESSES", "KUBERNETES_SERVICE_HOST")
        return super().answer(question)


class ByNftables(PodKeeper):
    """That needs nothing of the cluster's network. The rules outlast this process."""

    def __init__(self, net: str, gateway: str) -> None:
        self._net, self._gateway = net, gateway
        super().__init__(nftables.listen() if net == "internet" else None)

    def hear(self) -> None:
        """What the kernel sends for a connection that the bridge has closed has no mark, and is no news."""
        with self._lock:
            super().hear()
            for guarded in self.sandboxes.values():
                guarded.refused.pop((self._gateway, bridge.PORT), None)

    def load(self, chains: dict[str, str]) -> str:
        """Until it has its Firewall, a pod under `internet` reaches only its resolvers."""
        rules = _SHUT
        if self._net == "internet":
            places = (f"{'ip6' if ':' in address else 'ip'} daddr {address}" for address in self.resolvers())
            dns = "".join(f"{place} meta l4proto {{ tcp, udp }} th dport 53 accept\n" for place in places)
            rules = "".join(chains.values()) or dns + _SHUT
        leaving = nftables.own_chain("output", f"meta mark {bridge.MARK} accept\n{_NEIGHBOURS}\n{rules}")
        coming = nftables.own_chain("input", f"ct state established,related accept\n{_NEIGHBOURS}")
        return nftables.load(nftables.table(leaving + coming), f"{sys.prefix}/nft/nft")


class ByPolicy(PodKeeper):
    def __init__(self, sandbox: str, gateway: str) -> None:
        self._sandbox, self._gateway = sandbox, gateway
        super().__init__(None)

    def load(self, chains: dict[str, str]) -> str:
        """The host does that, in ../policies.py."""
        return ""

    def answer(self, question: dict[str, Any]) -> object:
        if "trial" in question:
            return policy.await_change(self._gateway, question["trial"])
        if "egress" in question:
            wanted = self.sandboxes[self._sandbox].firewall
            return [*policy.egress(wanted, self.openings(wanted))] if wanted else []
        return super().answer(question)


def _addresses(*variables: str) -> list[str]:
    places = " ".join(os.environ.get(name, "") for name in variables)
    return re.findall(r"(?<![\w.-])(?:[\d.]{7,}|\w*:[\w:]+)(?![\w.-])", places)


def main(args: list[str]) -> int:
    net, means, sandbox, gateway = args
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    os.environ["LD_LIBRARY_PATH"] = f"{sys.prefix}/nft"
    if means == "policy":
        keeper: PodKeeper = ByPolicy(sandbox, gateway)
        error = policy.prove(gateway, _addresses("NODE_ADDRESSES"))
    else:
        keeper = ByNftables(net, gateway)
        error = means and keeper.load({})
    if error:
        print(error, file=sys.stderr)
        return 1
    bridge.start_near_end(sandbox, gateway, marked=means == "nftables")
    return firewall.serve(keeper)
