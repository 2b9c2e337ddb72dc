"""A program in a sandbox asks the host for something, over its run's channel."""

from urllib.parse import urlsplit

import pytest

from tests.network.outside import Site, serving
from tests.support.waiting import until


@pytest.mark.mainly("bwrap")
def test_an_agent_that_is_typed_before_its_first_use_gets_installed(shop, terminal, model, tmp_path):
    without = shop.shell("unset AIBOX_CHANNEL; codex", code=125)
    assert "Run `aibox run codex` on the host" in without.stderr

    here = urlsplit(model).hostname
    with serving(Site(here, tmp_path)) as empty:
        registry = {"npm_config_registry": f"http://{here}:{empty.port}"}
        detached = shop.aibox("--detach", "shell", "codex; echo code $?", env=registry).stdout.strip()
        last_screen = until(lambda: "code 125" in (text := shop.aibox("peek", detached).stdout) and text)
    assert "cannot install Codex" in last_screen and "404" in last_screen

    screen = terminal(shop)
    screen.type("aibox shell 'codex --version; exec cat'")
    screen.expect(r"^Installing Codex...$[\s\S]*^codex-cli \d")
    until(lambda: shop.status["programs"] == ["cat"], "Codex to end")
    screen.close()
    until(lambda: ".channel" not in shop.run("ps", "-eww", "-o", "args").stdout, "the channel to end")
