"""`--all-contexts`: ask several machines at once. One that fails is reported, and the rest go on."""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.runtimes import choose

R = TypeVar("R")


class Machines:
    """Those that answer, by the name of their context. An engine that has two names counts once."""

    def __init__(self, context: Context) -> None:
        if context.options.context:
            raise UsageError("--all-contexts does not go with --context", "Leave one of them out.")
        self.silent: dict[str, str] = {}  # with the reason
        every = {name: on(context, name) for name in choose.contexts()}
        with context.ui.step("Reaching the machines"):
            engines = self._each(every, choose.identify)
        first = {engine: name for name, engine in reversed(engines.items())}
        self.contexts = {name: every[name] for name, engine in engines.items() if first[engine] == name}

    def ask(self, question: Callable[[Context], R]) -> dict[str, R]:
        return self._each(self.contexts, lambda name: question(self.contexts[name]))

    @property
    def warnings(self) -> list[str]:
        return [f"the machine {name} is left out: {reason}" for name, reason in self.silent.items()]

    def _each(self, names: Iterable[str], work: Callable[[str], R]) -> dict[str, R]:
        with ThreadPoolExecutor(32) as threads:
            futures = {name: threads.submit(work, name) for name in names}
        answers = {}
        for name, future in futures.items():
            try:
                answers[name] = future.result()
                self.silent.pop(name, None)
            except AiboxError as error:
                self.silent[name] = error.message
        if not answers:  # which must not look like an empty list
            raise AiboxError(
                "no machine answers", "`docker context ls` lists them.", log="\n".join(self.warnings)
            )
        return answers


def on(context: Context, name: str | None) -> Context:
    """The same, on the machine of that name, if there is one."""
    if name is None:
        return context
    options = copy.copy(context.options)
    options.context = name
    there = Context(options, context.ui)
    _ = there.runtime  # one that has no contexts refuses here
    return there
