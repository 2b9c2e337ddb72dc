import json
import os
from types import SimpleNamespace

import pytest

from aibox.config import patterns
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.environment.devcontainer import approval, definition, snapshot
from aibox.environment.devcontainer.inside import services
from aibox.environment.devcontainer.planning import find
from aibox.environment.devcontainer.snapshot import Snapshot

CONFIG = ".devcontainer/devcontainer.json"


@pytest.fixture
def read(tmp_path):
    """Call it with devcontainer.json and more files, to get the dev container of the project `shop`."""

    def write_and_read(config, files=(), hide=()):
        for name, content in ({CONFIG: config} | dict(files)).items():
            (path := tmp_path / "shop" / name).parent.mkdir(parents=True, exist_ok=True)
            content = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        snapshot = Snapshot(str(tmp_path / "shop"), patterns.matcher(hide))
        found = definition.read(snapshot, find(snapshot))
        found.read_folders()
        return found

    return write_and_read


def built_from(text, **files):
    config = {"build": {"dockerfile": "Dockerfile", "context": ".."}}
    return config, {".devcontainer/Dockerfile": text} | files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_editors_save_them(read, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    config = """// for https://example.com
    { /* "image": "no" */ "build": {"dockerfile": "Dockerfile",}, "features": {"./tool": {}},
      "containerEnv": {"URL": "http://café/*x*/", "PORT": 3000,},
    }"""
    files = {
        ".devcontainer/Dockerfile": saved("FROM \\\n  debian:13\n"),
        ".devcontainer/tool/devcontainer-feature.json": saved('// a tool\n{"id": "tool"}'),
        ".devcontainer/tool/install.sh": saved("#!/bin/sh\ntrue\n"),
    }
    found = read(saved(config), files)
    assert found.images == ["debian:13"]
    assert found.config.containerEnv == {"URL": "http://café/*x*/", "PORT": "3000"}
    assert found.feature_files[".devcontainer/tool/install.sh"].data == b"#!/bin/sh\ntrue\n"


def test_each_key_that_would_touch_the_host_is_named_and_left_out(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "the host's")
    touching = {
        "initializeCommand": "touch ran",
        "mounts": ["source=/,target=/host,type=bind"],
        "workspaceMount": "source=/,target=/host,type=bind",
        "runArgs": ["--network=host"],
        "privileged": True,
        "capAdd": ["SYS_ADMIN"],
        "securityOpt": ["seccomp=unconfined"],
        "appPort": 3000,
        "secrets": {"TOKEN": {}},
    }
    arguments = {"A": "${localEnv:TOKEN}", "B": "${env:TOKEN:http://b:1}", "BUILDKIT_SYNTAX": "x"}
    build = {"dockerfile": "Dockerfile", "options": ["--ssh=default"], "cacheFrom": "x", "args": arguments}
    found = read(touching | {"name": "Shop", "build": build}, {".devcontainer/Dockerfile": "FROM debian"})
    assert found.left_out == [
        *touching,
        *(
            "build.options",
            "build.cacheFrom",
            "build.args.BUILDKIT_SYNTAX",
            "${localEnv:TOKEN}",
            "${env:TOKEN}",
        ),
    ]
    assert found.build.model_dump(exclude_none=True) == {"args": {"A": "", "B": "http://b:1"}}


def test_the_build_gets_only_what_it_copies_and_approval_covers_that(read):
    text = """ARG FILE=requirements
    FROM debian AS base
    ARG FILE
    COPY --chown=1:1 ${FILE}*.txt ["odd] /app/
    RUN <<END
    END
    copy README.md nothing\nEND
    FROM golang AS tools
    RUN --mount=type=cache,target=/c --mount=source=go.mod,target=/go.mod true
    FROM base AS dev
    COPY --from=tools /go /go
    ADD ["my scripts", "/scripts"]
    FROM base AS production
    COPY . /app
    """
    names = ("requirements.txt", "requirements-dev.txt", "go.mod", "my scripts/a", "README.md", "src/app.py")
    config, files = built_from(text, **dict.fromkeys(names, ""))
    config["build"]["target"] = "dev"
    found = read(config, files)
    assert found.images == ["debian", "golang"]
    assert sorted(found.context) == sorted([*names[:4], "my scripts"])
    assert {*found.snapshot.digests} == {*names[:3], CONFIG, ".devcontainer/Dockerfile"}

    assert read(config, files | {"src/app.py": "new"}).snapshot.digests == found.snapshot.digests
    assert read(config, files | {"go.mod": "new"}).snapshot.digests != found.snapshot.digests


def test_a_stage_may_be_named_for_the_processor(read):
    text = "FROM debian AS on-amd64\nCOPY a /\nFROM on-amd64 AS on-arm64\nFROM on-$TARGETARCH"
    found = read(*built_from(text, a=""))
    assert (found.images, [*found.context]) == (["debian"], ["a"])


def test_a_copied_folder_stays_as_it_was_approved_less_what_is_hidden_since(read, tmp_path):
    folders = SimpleNamespace(state=tmp_path / "state", cache=tmp_path / "cache")
    names = ("app.py", "run", "keys/a", ".devcontainer/setup.sh")
    config, files = built_from("FROM debian\nCOPY . .", **dict.fromkeys(names, "approved"))
    read(config, files)
    (tmp_path / "shop/run").chmod(0o755)
    (tmp_path / "shop/link").symlink_to("app.py")
    approval.save(folders, first := read(config))

    edited = read(config, {"app.py": "edited", "new.py": ""})
    assert approval.changes(folders, edited) == ["app.py", "new.py"]
    assert approval.restore(folders, edited) and edited.context == first.context
    assert not {str(tmp_path / "shop/app.py"), str(tmp_path / "shop")} & edited.snapshot.inputs

    narrowed = read(config, hide=["keys/"])
    assert approval.restore(folders, narrowed)
    assert {*first.context} - {*narrowed.context} == {"keys", "keys/a"}

    approval.archive(folders, first).rename(aside := tmp_path / "aside")
    assert not approval.restore(folders, read(config))
    aside.rename(approval.archive(folders, first))
    assert not approval.restore(folders, read(config, {".devcontainer/setup.sh": "edited"}))


def test_no_build_gets_what_is_hidden_ignored_gits_or_behind_a_link(read, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/key").write_text("secret")
    (tmp_path / "shop").mkdir()
    os.symlink(tmp_path / "outside", tmp_path / "shop/folder")
    os.symlink(tmp_path / "outside/key", tmp_path / "shop/file")
    os.mkfifo(tmp_path / "shop/pipe")
    secret = dict.fromkeys([".env", ".git/config", "logs/a", "sub/keys/a.pem"], "secret")
    others = {"logs/keep": "", "sub/logs": "", ".dockerignore": "logs\n!logs/keep\n.d*\n"}
    text = "FROM debian\nCOPY . .env folder/key ../outside/key .git/config /app/"
    found = read(*built_from(text, **secret | others), hide=[".env", "*.pem"])
    assert sorted(found.context) == ["file", "folder", "logs", "logs/keep", "sub", "sub/keys", "sub/logs"]
    assert not any(b"secret" in entry.data for entry in found.context.values())


@pytest.mark.parametrize(
    ("config", "files", "message"),
    [
        ('{\n"image": }', {}, "devcontainer.json is not valid JSON: line 2"),
        ("[]", {}, "should hold one object"),
        ("[" * 5000, {}, "not valid JSON"),
        ({}, {}, "names neither an image nor a Dockerfile"),
        ({"image": "--help"}, {}, "not the name of an image"),
        ({"image": "a\nRUN b"}, {}, "image should be one line"),
        ({"image": "a", "containerEnv": ["A"]}, {}, "containerEnv should be an object"),
        ({"image": "a", "remoteEnv": {"A\nRUN": ""}}, {}, "should be a variable's name"),
        ({"image": "a", "postCreateCommand": "\0"}, {}, "postCreateCommand should hold only text"),
        ({"image": "a", "features": {"../../tool": {}}}, {}, "feature is outside the project"),
        ({"image": "a", "features": {"./tool": {}}}, {}, "devcontainer-feature.json, which is missing"),
        ({"build": {"dockerfile": "/etc/passwd"}}, {}, "Dockerfile is outside the project"),
        ({"build": {"dockerfile": "D", "context": "../.."}}, {}, "context is outside the project"),
        (*built_from("RUN true"), "has no FROM line"),
        ({"dockerComposeFile": "../../c.yml", "service": "a"}, {}, "Compose file is outside the project"),
        ({"dockerComposeFile": "../c.yml", "service": "ap"}, {"c.yml": "services: {app: }"}, "no service ap"),
        ({"dockerComposeFile": "../c.yml", "service": "a"}, {"c.yml": "a:\n\tb"}, "c.yml, line 2"),
        (
            {"dockerComposeFile": "../c.yml", "service": "a"},
            {"c.yml": "services: {a: &a {b: *a}}"},
            "too large",
        ),
    ],
)
def test_a_fault_is_named(read, config, files, message):
    with pytest.raises(AiboxError) as raised:
        read(config, files)
    assert message in raised.value.message


def test_a_dockerfile_that_is_a_link_is_not_read(read, tmp_path):
    (tmp_path / "shop/.devcontainer").mkdir(parents=True)
    (tmp_path / "other").write_text("FROM debian")
    os.symlink(tmp_path / "other", tmp_path / "shop/.devcontainer/Dockerfile")
    with pytest.raises(AiboxError, match="is not a plain file"):
        read({"dockerFile": "Dockerfile"})


def test_a_compose_service_gives_the_image_and_nothing_of_the_host(read, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "the host's")
    (tmp_path / "host.env").write_text("LEAK=1")
    first = """
    x-common: &common {privileged: true, restart: always}
    services:
      app:
        <<: *common
        build: {context: .., dockerfile: .devcontainer/Dockerfile, args: ["V=${V:-12}", TOKEN], ssh: [a]}
        environment: [TOKEN, "COPY=$TOKEN", "PRICE=$$5", "MINE=$MINE"]
        env_file: [app.env, ../../host.env]
        volumes: ["../..:/workspaces:cached", "~/.ssh:/root/.ssh"]
        extends: {file: /etc/compose.yml, service: base}
        network_mode: service:db
      db: {image: postgres}
    """
    files = {
        ".devcontainer/a.yml": first,
        "b.yml": "services: {app: {environment: {DEBUG: no}, ports: !reset []}}",
        ".devcontainer/Dockerfile": "ARG V\nFROM debian:$V",
        ".devcontainer/.env": "MINE=1",
        ".devcontainer/app.env": 'A="${TOKEN}"',
    }
    config = {"dockerComposeFile": ["a.yml", "../b.yml"], "service": "app"}
    found = read(config | {"workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}/api"}, files)
    assert (found.images, found.needs_engine) == (["debian:12"], True)
    assert found.workspace == f"{tmp_path}/shop/api"
    env = {"A": "${TOKEN}", "COPY": "", "PRICE": "$5", "MINE": "1", "DEBUG": "no"}
    assert found.service_env.containerEnv == env
    assert {*found.left_out} == {
        *("$V", "$TOKEN", "app's privileged", "app's extends", "app's build.ssh"),
        *("app's env_file ../../host.env", "app's volume ~/.ssh"),
    }
    assert {*found.snapshot.digests} == {CONFIG, *files}


@pytest.mark.parametrize(
    ("keys", "is_mounted"),
    [
        ({}, True),
        ({"workspaceFolder": "/app", "workspaceMount": "source=.,target=/app/,type=bind"}, True),
        ({"workspaceFolder": "/home/node"}, False),
    ],
)
def test_the_project_replaces_a_folder_of_the_image_only_where_it_would_be_mounted(read, keys, is_mounted):
    assert read({"image": "debian"} | keys).is_mounted == is_mounted


def test_a_feature_for_docker_becomes_the_sandboxs_own_engine(read):
    found = read({"image": "a", "features": {"ghcr.io/devcontainers/features/docker-in-docker:2": {}}})
    assert found.needs_engine and not found.features


@pytest.mark.parametrize(
    ("dockerignore", "kept"),
    [
        ("", "a.md d/a.md d/b"),
        ("*.md", "d/a.md d/b"),
        ("**/*.md", "d/b"),
        ("*\n!d/b", "d/b"),
        ("./d/", "a.md"),
    ],
)
def test_dockerignore_means_what_it_does_to_docker(dockerignore, kept):
    is_wanted = snapshot.unignored(dockerignore)
    assert [path for path in ("a.md", "d/a.md", "d/b") if is_wanted(path, False)] == kept.split()
    assert is_wanted(".", True) and is_wanted("d", True) == ("d/" in kept)


def test_services_that_share_the_dev_containers_network_are_on_localhost():
    project = {
        "services": {
            "app": {"network_mode": "service:db", "depends_on": {"queue": {}}},
            "db": {},
            "cache": {"network_mode": "service:app", "depends_on": {"app": {}}},
            "queue": {"ports": [{"target": 1, "published": "1", "protocol": "tcp"}]},
            "unwanted": {},
        }
    }
    addresses = services.without_own(project, "app", ["db", "cache"])
    assert addresses == {"cache": "127.0.0.1", "db": "127.0.0.1", "queue": "127.78.0.3"}
    assert project["services"]["cache"] == {"depends_on": {}}
    services.publish(queue := project["services"]["queue"], "127.78.0.3", ["2/tcp", "2"])
    assert [(port.get("host_ip"), port["target"]) for port in queue["ports"]] == [
        (None, 1),
        ("127.78.0.3", 2),
    ]


def test_a_folder_that_a_running_container_has_is_left_out_of_the_build(read, monkeypatch):
    # Only root could give it another owner, and root reads every folder.
    monkeypatch.setattr(inside, "is_nested_id", lambda uid: True)
    monkeypatch.setattr(os, "access", lambda name, *_, **__: name != "data")
    found = read(*built_from("FROM debian\nCOPY . .", **{"data/table": "rows", "app.py": ""}))
    assert {"app.py", "data", "data/table"} & found.context.keys() == {"app.py"}
