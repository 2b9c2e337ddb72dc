"""The daemon of a sandbox's own network: its way out, its firewall and its published ports."""

import json
import os
import select
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from aibox.core.files import write_whole
from aibox.host import network
from aibox.runtimes.bwrap import daemon
from aibox.runtimes.bwrap.netns import Namespace, Sockets
from aibox.runtimes.bwrap.ports import Publisher
from aibox.runtimes.bwrap.spawn import is_alive
from aibox.runtimes.inside import nftables
from aibox.runtimes.inside.firewall import Keeper

# In a closed range. slirp4netns would take 10.0.2.0/24, which many real networks have.
SUBNET, RESOLVER = "198.18.255.0/24", "198.18.255.3"
PUBLISHED = "ports.json"
_CHECK_EVERY_S = 1


class _Firewall(Keeper):
    def __init__(self, namespace: Namespace, inside: Sockets, nft: str) -> None:
        self._namespace, self._nft = namespace, nft
        super().__init__(nftables.listen(inside.make))

    def resolvers(self) -> list[str]:
        return [RESOLVER]

    def load(self, chains: dict[str, str]) -> str:
        script = nftables.table(nftables.own_chain("output", "".join(chains.values())))
        done = self._namespace.administer([self._nft, "--file=-"], script)
        return done.stderr.strip() or "nft failed" if done.returncode else ""

    def follow_machine(self) -> None:
        """Its own addresses change as it moves between networks."""
        own = network.own_addresses()
        for guarded in self.sandboxes.values():
            if guarded.firewall and guarded.firewall.own != own:
                guarded.firewall = replace(guarded.firewall, own=own)
                self._apply()


class _Slirp:
    """slirp4netns turns the sandbox's packets into connections of this user's. It ends with this process."""

    def __init__(self, namespace: Namespace, program: str) -> None:
        self._namespace, self._program = namespace, program
        self._lifeline, _ = os.pipe()
        self._process = self._start()

    def revive(self) -> None:
        if self._process.poll() is not None:
            self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        user, net = self._namespace.user, self._namespace.net
        ready, telling = os.pipe()
        argv = [
            *(self._program, "--configure", f"--cidr={SUBNET}", "--mtu=65520", "--disable-host-loopback"),
            # --enable-sandbox needs a root inside, and can hide the resolver's settings.
            *("--enable-seccomp", f"--ready-fd={telling}", f"--exit-fd={self._lifeline}"),
            *("--netns-type=path", f"--userns-path=/proc/self/fd/{user}", f"/proc/self/fd/{net}", "tap0"),
        ]
        with open(ready, "rb", buffering=0) as told:
            with open(telling, "wb"):
                handed = (user, net, telling, self._lifeline)
                process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, pass_fds=handed)
            if not told.read(1):
                raise OSError(f"slirp4netns ended with {process.wait()}")
        return process


def main(folder: Path, settings: daemon.Settings) -> None:
    """`nft` and `slirp4netns` are the programs' paths, or empty for a sandbox with no way out."""
    namespace = Namespace(*settings["init"])
    inside = Sockets(namespace)
    firewall = slirp = None
    if settings["slirp4netns"]:
        firewall = _Firewall(namespace, inside, settings["nft"])
        if error := firewall.load({}):  # nothing passes, until the launch has sent the rules
            raise OSError(error)
        slirp = _Slirp(namespace, settings["slirp4netns"])

    def answer(question: bytes) -> bytes:
        return json.dumps(firewall.answer(json.loads(question)) if firewall else "").encode()

    ports, noted, checked = Publisher(inside), None, time.monotonic()
    refusals = [firewall.log] if firewall and firewall.log else []
    daemon.serve(folder, answer)
    while is_alive(*settings["init"]):
        if (published := ports.update()) != noted:
            write_whole(folder / PUBLISHED, json.dumps(noted := published).encode())
        if firewall and slirp and time.monotonic() > checked + _CHECK_EVERY_S:
            checked = time.monotonic()
            slirp.revive()
            firewall.follow_machine()
        if select.select(refusals, [], [], daemon.TICK_S)[0] and firewall:
            firewall.hear()


if __name__ == "__main__":
    daemon.run(main)
