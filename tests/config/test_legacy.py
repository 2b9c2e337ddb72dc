"""The settings of the bash aibox are imported once."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

OLD = "# old\nnode_version=22\r\nproxy_port=81\nother=1\nbackup_dir='${HOME}/b' # big disk\n"
MINE = '# mine\nproxy_port = 82 # kept\n\n# the shop\n[projects."~"]\ncpus = 2\n'


@pytest.fixture
def old(offline):
    del offline.env["AIBOX_PROXY_PORT"]
    offline.env["XDG_CONFIG_HOME"] = str(offline.home / ".config")  # the usual place, on macOS too
    offline.configure(MINE)
    (folder := offline.home / ".aibox").mkdir()
    (folder / "config").write_bytes(OLD.encode())
    return folder


def test_racing_commands_import_once_and_override_nothing(offline, old):
    (old / "Dockerfile.extra").write_text("RUN true\n")
    with ThreadPoolExecutor() as threads:
        runs = list(
            threads.map(lambda key: offline.aibox("config", "get", key), ["node_version", "proxy_port"])
        )
    assert [run.stdout for run in runs] == ["22\n", "82\n"]
    said = "".join(run.stderr for run in runs)
    assert said.count("node_version, backup_dir to") == said.count("Dockerfile.extra to") == 1
    text = offline.config_file.read_text()
    assert text == f'node_version = 22\nbackup_dir = "~/b"\n{MINE}'
    assert (old / "config").read_bytes() == OLD.encode()

    shutil.rmtree(offline.home / ".local/state", ignore_errors=True)  # as if killed before the markers
    assert not offline.aibox("config", "get", "cpus").stderr
    assert offline.config_file.read_text() == text

    offline.configure("")
    shown = offline.aibox("config", env={"AIBOX_NAMESPACE": "another"})
    assert not shown.stderr and not offline.config_file.read_text() and ".aibox/" not in shown.stdout
    assert "Dockerfile.extra" in shown.stdout


def test_a_read_only_config_is_left_alone_with_a_warning_until_it_has_the_settings(offline, old):
    offline.config_file.chmod(0o444)
    assert "read-only, and lacks node_version, backup_dir" in offline.aibox("config", "get", "cpus").stderr
    assert offline.config_file.read_text() == MINE
    offline.config_file.unlink()
    offline.configure(f'node_version = 20\nbackup_dir = "/b"\n{MINE}')
    offline.config_file.chmod(0o444)
    assert not offline.aibox("config", "get", "cpus").stderr


def test_a_wrong_old_value_is_named_and_never_reaches_the_config(offline, old):
    (old / "config").write_text("backup_dir=/b\nnode_version=lts\n")
    refused = offline.aibox("config", "get", "backup_dir", code=1)
    assert "config, line 2: node_version should be a whole number" in refused.stderr and not refused.stdout
    assert offline.config_file.read_text() == MINE


def test_quotes_keep_a_hash_and_the_schema_stays_on_the_first_line(offline, old):
    (old / "config").write_text('backup_dir="$HOME/my #b" # big\nnode_version= # none\nproxy_port=81 # web\n')
    offline.configure("#:schema x.json\n")
    offline.aibox("config", "get", "cpus")
    assert offline.config_file.read_text() == '#:schema x.json\nbackup_dir = "~/my #b"\nproxy_port = 81\n'


def test_a_file_that_a_variable_names_is_never_written(offline, old):
    other = {"AIBOX_CONFIG": str(offline.home / "ci.toml")}
    assert "ci.toml, which lacks node_version" in offline.aibox("config", "get", "cpus", env=other).stderr
    assert "Copied" in offline.aibox("config", "get", "cpus").stderr
    assert not offline.aibox("config", "get", "cpus", env=other).stderr
    assert not (offline.home / "ci.toml").exists()


def test_a_broken_config_is_reported_once_and_the_import_waits_for_it(offline, old):
    offline.configure("memory =\n")
    assert ".aibox" not in offline.aibox("config", "get", "cpus", code=1).stderr
    offline.configure("")
    assert offline.aibox("config", "get", "node_version").stdout == "22\n"
