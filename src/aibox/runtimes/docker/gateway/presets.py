"""The hosts that a preset stands for.

They come from the image, the user and the tools' defaults.
Never from a home or a project, where a sandbox could add some.
"""

import json
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aibox.core import inside
from aibox.core.egress import PRESETS, Registries
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.host_rules import Rule
from aibox.host import registries
from aibox.runtimes.docker.engine import Engine


class Presets:
    def __init__(self, engine: Engine, cache: Path, image: str, added: Registries) -> None:
        self._engine, self._image, self._added = engine, image, added
        self._known = cache / "registries" / image.rpartition(":")[2]

    def expand(self, entries: Iterable[str]) -> tuple[str, ...]:
        return tuple(rule for entry in entries for rule in self._rules(entry))

    def _rules(self, entry: str) -> list[str]:
        if entry not in PRESETS:
            return [entry]
        rules = registries.built_in(entry)
        for url in (
            [] if PRESETS[entry] else [*self._registries().get(entry, ()), *self._added.get(entry, ())]
        ):
            with suppress(ValueError):  # a folder, say
                rules.append(str(Rule.of_url(url)))
        if not rules:
            raise AiboxError(
                f"the preset {entry} finds no address, in the image or in your own settings",
                "With `aibox config edit`, put its registry's host in place of the preset.",
            )
        return rules

    def _registries(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self._known.read_bytes()))
        labels = self._engine.label_options("helper")
        run = ["run", "--rm", "--pull=never", "--network=none", "--user=0", "--workdir=/", *labels]
        argv = [*self._engine.client, *run, f"--entrypoint={inside.GUEST}", self._image, "registries"]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise AiboxError(
                "cannot ask the image where its package managers download from",
                "Name the hosts in `allow_hosts` in place of the preset.",
                log=done.stderr.decode(errors="replace"),
            )
        write_whole(self._known, done.stdout)
        return dict(json.loads(done.stdout))
