import os

import pytest

from aibox.core.errors import AiboxError
from aibox.core.kit import Service
from aibox.environment import manifest as kit
from aibox.environment.kits import SHIPPED
from aibox.runtimes.docker.images import kit_context


@pytest.fixture
def read(tmp_path):
    def read(manifest, exposed=False, **files):
        for name, data in {"kit.toml": manifest, **files}.items():
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return kit.read(tmp_path, str(tmp_path), exposed=exposed)

    return read


@pytest.mark.parametrize("folder", sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def test_a_shipped_kit_is_valid(folder):
    assert kit.read(folder, folder.name, exposed=False).grants


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [
        ('\npakages = ["jq"]', "line 2: a kit has no key pakages. Did you mean packages?"),
        ('mounts = ["/"]', "no key mounts. There are description, setup"),
        ('[services.db]\ncomand = "x"', "line 2: a kit has no key services.db.comand. Did you mean command?"),
        ('[services.db]\nready = "x"', "services.db.command is missing"),
        ('[services]\n"../x" = "true"', "cannot name a service"),
        ('packages = "jq"', "packages should be a list"),
        ('packages = ["jq; reboot"]', "should be the name of one apt package"),
        ('agents = ["codx"]', "no agent codx. Did you mean codex?"),
        ('setup = "setpu"', "names no script in the kit: setpu. Did you mean setup?"),
        ('setup = "../setup"', "names no script"),
        ('setup = ""', "names no script"),
        ('env = { PATH = "/opt/bin:$PATH" }', "cannot set PATH"),
        ('env = { HOME = "/x" }', "cannot set HOME"),
        ('[services]\ncommand = "redis-server"', "give the service a name"),
        ('env = { "A B" = "1" }', "should be a variable's name"),
        ("packages = [jq]", "is not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_the_nearest_valid_word(read, manifest, problem):
    with pytest.raises(AiboxError) as raised:
        read(manifest, setup="true")
    assert problem in raised.value.message


def test_a_kit_that_was_saved_on_windows_works(read):
    manifest = 'setup = "./setup"\r\nenv = { PORT = 3000 }\r\n[services]\r\nweb = "./serve"\r\n'
    found = read(manifest.encode("utf-16"), setup="\ufefftrue\r\n", serve="#!/bin/sh\r\n", data="a\r\n")
    assert (found.env, found.services) == ({"PORT": "3000"}, {"web": Service("./serve")})
    assert [found.files[name] for name in ("setup", "serve", "data")] == [b"true\n", b"#!/bin/sh\n", b"a\r\n"]


@pytest.mark.parametrize(
    ("saved", "built"),
    [
        ("echo Zoë\r\n".encode("utf-16"), "echo Zoë\n".encode()),
        (b"echo Zo\xeb\r\n", b"echo Zo\xeb\n"),
        (b"#!/bin/sh\nexit\n\0\xff\r\n", b"#!/bin/sh\nexit\n\0\xff\r\n"),
    ],
)
def test_a_script_keeps_its_meaning_in_any_encoding(read, tmp_path, saved, built):
    (tmp_path / "setup").write_bytes(saved)
    assert read('setup = "setup"').files["setup"] == built


def test_a_manifest_in_an_unknown_encoding_is_refused(read):
    with pytest.raises(AiboxError, match="line 1: this is not UTF-8"):
        read('env = { NAME = "Zoë" }'.encode("cp1252"))


@pytest.mark.parametrize("target", ["secret", "."])
def test_a_link_is_followed_only_where_no_sandbox_could_have_planted_it(
    read, tmp_path, tmp_path_factory, target
):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "secret").write_text("key")
    (tmp_path / "link").symlink_to(outside / target)
    assert b"key" in read("").files.values()
    with pytest.raises(AiboxError, match="is a link"):
        read("", exposed=True)


def test_a_pipe_or_too_much_data_is_refused(read, tmp_path):
    os.mkfifo(tmp_path / "odd")
    with pytest.raises(AiboxError, match="special file"):
        read("")
    (tmp_path / "odd").unlink()
    with open(tmp_path / "large", "wb") as file:
        file.truncate(10**11)
    with pytest.raises(AiboxError, match="more than 1000 files or 20 MB"):
        read("")


def test_folders_that_are_nested_too_deep_are_refused(read, tmp_path):
    (tmp_path / ("d/" * 201)).mkdir(parents=True)
    with pytest.raises(AiboxError, match="nested more than 200 deep"):
        read("")


def test_variables_are_no_part_of_the_image(read):
    assert kit_context(read('env = { A = "1" }')) == {}
    first, second = (kit_context(read(f'packages = ["jq"]\nenv.A = {value}')) for value in (1, 2))
    assert first == second != {}
