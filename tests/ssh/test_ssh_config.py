import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aibox.core.errors import AiboxError
from aibox.ssh import hosts


def resolved(config, host):
    lines = subprocess.check_output(["ssh", "-F", config, "-G", host], text=True, stdin=subprocess.DEVNULL)
    return dict(line.partition(" ")[::2] for line in reversed(lines.splitlines()))


@settings(max_examples=25)
@given(st.binary())
def test_the_rest_of_the_config_is_kept_byte_for_byte(original):
    with tempfile.TemporaryDirectory() as folder:
        config, own = Path(folder, "config"), Path("/state/ssh")
        config.write_bytes(original)
        assert [hosts.add_include(config, own) for _ in range(2)] == [True, False]
        assert config.read_bytes() == b'Include "/state/ssh/config"\n' + original
        assert [hosts.remove_include(config, own) for _ in range(2)] == [True, False]
        assert config.read_bytes() == original


@pytest.mark.parametrize("name", ["Application Support", 'it\'s [ü] "so"'])
def test_openssh_takes_our_settings_for_sandboxes_and_the_users_for_the_rest(tmp_path, name):
    config, own = tmp_path / "config", tmp_path / name
    config.write_text("Port 2222\nHost *\n  User me\n  ForwardAgent yes\n  ProxyJump gate")
    before = resolved(config, "other")
    hosts.write_own_config(own)
    hosts.add_include(config, own)

    ours = resolved(config, "shop.aibox")
    assert (ours["user"], ours["forwardagent"], ours["identityfile"]) == ("aibox", "no", f"{own}/client_key")
    assert "aibox.ssh" in ours["proxycommand"]
    assert resolved(config, "other") == before


def test_keys_are_made_once(tmp_path):
    hosts.write_own_config(tmp_path)
    first = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    hosts.write_own_config(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == first
    assert (tmp_path / "client_key").stat().st_mode & 0o077 == 0


def test_a_linked_config_stays_linked_and_a_read_only_one_gets_the_line_to_add(tmp_path):
    real, link = tmp_path / "dotfile", tmp_path / "config"
    real.write_text("Host a\n")
    link.symlink_to(real)
    real.chmod(0o444)
    with pytest.raises(AiboxError) as raised:
        hosts.add_include(link, tmp_path)
    assert f'Include "{tmp_path}/config"' in raised.value.hint

    real.chmod(0o640)
    hosts.add_include(link, tmp_path)
    assert (link.readlink(), real.stat().st_mode & 0o777) == (real, 0o640)
    assert real.read_text().startswith("Include")
