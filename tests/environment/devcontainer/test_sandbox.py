import hashlib
import json
import os
import shlex
import shutil

import pytest

from tests.network.outside import CompanyProxy, Site, authority
from tests.support import registry
from tests.support.internet import AUTHORITY, Names
from tests.support.machine import docker

IMAGE = "node:24-bookworm"
CONFIG = """// as the templates write it
{
  "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"GREETING": "hello${localEnv:TOKEN}"}},
  "features": {"./tool": {"colour": "teal"}},
  "containerEnv": {"SHOP": "a \\"$quoted\\" one", "MINE": "theirs"},
  "remoteEnv": {"PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/scripts"},
  "initializeCommand": "touch on-the-host",
  "mounts": ["source=${localEnv:HOME},target=/host,type=bind"],
  "postCreateCommand": {"note": "echo created $(tool) >>log", "other": ["true"]},
  "postStartCommand": "echo started >>/workspaces/shop/log",
}
"""
FEATURE = {
    "id": "tool",
    "version": "1.0.0",
    "options": {"colour": {"type": "string", "default": "red"}},
    "containerEnv": {"PATH": "/opt/tool:${PATH}"},
    "privileged": True,
    "onCreateCommand": "echo 'the feature'\"'s\" >>log",
}
FILES = {
    ".devcontainer/devcontainer.json": CONFIG,
    ".devcontainer/Dockerfile": f"# syntax=example.test/frontend\nFROM {IMAGE}\nARG GREETING\n"
    "COPY data /data\nCOPY data /workspaces/shop\nRUN echo $GREETING$http_proxy >/data/greeting\nUSER node\n",
    ".devcontainer/tool/devcontainer-feature.json": json.dumps(FEATURE),
    ".devcontainer/tool/install.sh": "#!/bin/sh\nmkdir /opt/tool\n"
    "printf '#!/bin/sh\\necho %s\\n' $COLOUR >/opt/tool/tool\nchmod +x /opt/tool/tool\n",
    "data/plain": "",
    "data/.env": "hidden",
}


def write(project, files):
    """As Windows saves them."""
    for name, text in files.items():
        (path := project.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")


def test_a_dev_container_runs_claude_and_gets_nothing_of_the_host(machine, agents, shop):
    machine.configure('hide = [".env"]\nenv = { MINE = "mine" }\n')
    machine.env["TOKEN"] = "of the host"
    write(shop, FILES)
    offer = shop.aibox("init", "--yes").stderr
    assert "initializeCommand, mounts, ${localEnv:TOKEN}, ${localEnv:HOME}" in offer

    line = 'echo "$(tool), $(cat /data/greeting), $(ls -A /data | xargs), $SHOP, $MINE" >seen'
    said = shop.claude("--yolo", "-p", f"RUN: {line}").stderr
    assert (shop.path / "seen").read_text() == 'teal, hello, greeting plain, a "$quoted" one, mine\n'
    assert "of its image and features: privileged" in said
    assert f":{shop.path}/scripts:" in shop.run("printenv", "PATH").stdout
    inspected = json.loads(docker("inspect", shop.container))[0]
    assert not inspected["HostConfig"]["Privileged"] and "/host" not in str(inspected["Mounts"])
    assert not (shop.path / "on-the-host").exists()

    shop.aibox("stop")
    assert shop.run("cat", "log").stdout == "the feature's\ncreated teal\nstarted\nstarted\n"

    shop.shell("echo changed >data/plain")
    assert shop.run("cat", "/data/plain").stdout.strip("\ufeff") == ""
    assert "has changed since you agreed to it (data/plain)" in shop.aibox("create", code=1).stderr
    shop.shell("echo 'RUN true' >>.devcontainer/Dockerfile")
    assert "agreed to it (.devcontainer/Dockerfile, data/plain)" in shop.run("true", code=125).stderr


@pytest.mark.slow
def test_a_build_is_confined_and_a_failing_command_only_warns(machine, shop, model):
    machine.configure("devcontainer = true\n")
    machine.env["ftp_proxy"] = machine.env["http_proxy"] = "http://me:password@proxy.test:3128"
    machine.env["no_proxy"] = "10.213.0.1"
    config = {"build": {"dockerfile": "Dockerfile"}, "postCreateCommand": "exit 3"}

    def create(steps, *options, code):
        files = {"devcontainer.json": json.dumps(config), "Dockerfile": f"FROM {IMAGE}\n{steps}"}
        write(shop, {f".devcontainer/{name}": text for name, text in files.items()})
        return shop.aibox("create", "--yes", *options, code=code).stderr

    # A trigger is a download that no line of the Dockerfile's last stage shows.
    hidden = f"FROM {IMAGE} AS first\nONBUILD ADD {model}/last /last\nFROM first"
    assert "denied by policy" in create(hidden, code=1)
    assert "network.host" in create("RUN --network=host true", code=1)
    fetch = f"RUN env >/variables && curl -s --noproxy '*' public.test/hello # {machine.namespace}"
    assert "it has no network" in create(fetch, "--net=none", code=1)

    create(fetch, "--net=internet", code=0)
    done = shop.run("grep", "-i", "^http_proxy", "/variables")
    assert "http://proxy.test:3128" in done.stdout and "password" not in done.stdout
    assert "warning: the postCreateCommand ended with code 3" in done.stderr
    shop.aibox("stop")
    assert "warning: the postCreateCommand ended with code 3" in shop.run("--detach", "true").stderr


BUILDKITS = f"""ARG FLAVOUR=plain
FROM {IMAGE} AS never
RUN false
FROM --platform=$BUILDPLATFORM {IMAGE} AS plain
RUN --mount=type=cache,target=/var/cache/apt <<END
# a comment
mkdir /made; chown node /made
curl -sf public.test/hello >/made/public
END
FROM $FLAVOUR
ARG TARGETOS
COPY --link --chmod=751 script /made/renamed
COPY <<-"END" /made/inline
\t$HOME
\tEND
USER node
RUN --mount=type=bind,source=script,target=/etc/issue cat /etc/issue >/made/bound && npm view left-pad name
RUN cat <<END >/made/user
$(whoami) on $TARGETOS
END
"""


@pytest.mark.slow
def test_a_build_has_the_network_of_its_sandbox(machine, shop, here, start, tmp_path):
    port = start(Site(here, tmp_path)).port
    private = f"host.docker.internal:{port}"
    fetch = f"curl -sf -m 30 {here}:{port}/hello >/private # {machine.namespace}"
    (kit := tmp_path / "kit").mkdir()
    (kit / "kit.toml").write_text('setup = "setup.sh"\n')
    (kit / "setup.sh").write_text(fetch)
    assert f"aibox net allow {private}" in shop.aibox("create", "--yes", "--kit", kit, code=1).stderr

    proxy = start(CompanyProxy(here, {f"{here}:{port}": (here, port)}))
    shop.aibox("create", "--yes", "--kit", kit, env={"http_proxy": proxy.url})
    assert proxy.asked
    shop.aibox("stop", "--all")

    machine.configure("devcontainer = true\n")
    files = {"devcontainer.json": '{"build": {"dockerfile": "Dockerfile"}}', "script": "mine"}
    files["Dockerfile"] = f"{BUILDKITS}USER root\nRUN {fetch}"
    write(shop, {f".devcontainer/{name}": text for name, text in files.items()})
    assert f"aibox net allow {private}" in shop.aibox("create", "--yes", "--kit=none", code=1).stderr
    assert not machine.containers("router")
    shop.aibox("net", "allow", private)
    line = "cd /made; cat /private public inline user; stat -c %a renamed; cmp bound renamed"
    line += "; head -c6 /etc/issue"
    assert shop.shell(line).stdout == "hello\nhello\n$HOME\nnode on linux\n751\nDebian"


EVERYDAY = r"""FROM test-volume:1 AS base
ARG USERNAME=node
ARG TARGETARCH TARGETVARIANT
ARG FIRST_PATH=$PATH
ENV TOOLS /out/tools
ENV PATH=/first:$PATH
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
FROM base AS tools-amd64
FROM base AS tools-arm64
FROM tools-$TARGETARCH AS tools
COPY conf-a /built
RUN ln -s built /linked && mkdir /built/empty
FROM scratch AS bare
COPY --from=tools /built/su* /sub/
COPY none* /sub/no/
FROM base AS dev
ARG ODD=argument # a comment
ARG USERNAME
COPY . /out/whole
COPY --from=tools /built/none* /out/whole/
COPY --from=tools /built/none* /out/nothing
COPY --from=tools --chown=node /built/s* /out/folder
COPY ../p*.json /out/renamed
COPY --chmod=700 ../*.* /out/folder
RUN <<END
echo $ODD >/out/outranks; cat >/out/inner <<'  END'
a
  END
END
RUN --mount=target=/mnt ls -A /mnt >/out/bound
RUN mkdir -p /out/kept && echo "$USERNAME $TARGETARCH" >/out/args && touch /out/kept/old
RUN --mount=type=cache,target=$TOOLS/cache --mount=type=tmpfs,target=/out/kept \
    --mount=type=bind,source=run.sh,target=/out/mnt/deep/run.sh \
    echo junk >$TOOLS/cache/junk; touch /out/kept/new
RUN echo "$PLAIN" >/data/odd
COPY --chmod=755 conf-* /out/conf/
COPY <<EOT /out/motd
hello $USERNAME \$HOME $(date) $PATH "q" a\nb $NOTHING
EOT
RUN useradd -g users -u 1500 solo && echo "$FIRST_PATH ${TARGETVARIANT-unset}" >>/out/args
COPY --chown=solo run.sh /out/solo/
COPY --chown="solo" conf-a /out/owned/deep/conf
COPY --chown=solo none* /out/no/where/
COPY --chown=solo --from=tools /built/none* /out/not/here
COPY --chmod=700 none* /out/nowhere/
COPY --from=tools /linked/b* /out/through-a-link
COPY --from=tools /built/empty* /out/empty/
COPY --from=bare --chmod=700 /* /out/bare/
COPY --chmod=700 none* run.sh /out/${TOOLS##*/}-2/.
COPY <<EOT /out/script
#!/bin/sh
EOT
RUN --mount=type=cache,target=/cached touch /cached/a && cp -r /cached /out/
WORKDIR /out/kept
RUN --mount=target=. --mount=type=tmpfs,target=conf-a ls -A . conf-a /out >>/out/bound
VOLUME /out/history
RUN --mount=type=cache,target=$TOOLS/cache mkdir -p /out/history && cp $TOOLS/cache/junk /out/history/
USER $USERNAME
WORKDIR /out/app/src
COPY package.json Dockerfile .
COPY yarn.lock* ./
RUN --mount=type=cache,target=/cache,uid=1000 touch /cache/a made
"""


@pytest.mark.slow
def test_the_image_is_the_one_that_buildkit_makes(machine, shop):
    base = f"FROM {IMAGE}\nRUN mkdir /data\nVOLUME /data\nENV ODD='$a \"b\"' PLAIN='$c'"
    docker("build", "--tag=test-volume:1", "-", input=base)
    files = dict.fromkeys(("conf-a/sub/a", "conf-a/b", "package.json", "run.sh"), "")
    files |= {".devcontainer.json": '{"build": {"dockerfile": "Dockerfile"}}'}
    write(shop, files)
    (shop.path / "Dockerfile").write_text(EVERYDAY)
    machine.configure("devcontainer = true\n")
    assert "runs as root, with the internet" in shop.aibox("create", "--yes").stderr

    line = "cd /out; find . -printf '%M %U:%G %p\\n' | sort; cat args motd /data/odd app/src/D*"
    line += " outranks inner bound; printenv ODD; grep aibox-owner /etc/group"
    line += "; find / -maxdepth 1 -name '.aibox-*'"
    theirs = docker("run", "--rm", docker("build", "--quiet", shop.path), "sh", "-c", line)
    assert shop.shell(line).stdout.strip() == theirs


SET_ID = f"""FROM {IMAGE} AS tools
RUN mkdir -p /built/sub /later && cd /built && touch user group plain "sub/it's here" sub/gone /later/gone \\
    && chmod 4755 user sub/* && chmod 2755 group sub && ln -s user link
FROM test-no-shell:1 AS bare
COPY --from=tools --chown=7:8 /built/user /opt/deep/
COPY run.sh /opt/other/
FROM {IMAGE}
RUN mkdir -p /out/shared && chgrp users /out/shared && chmod 2775 /out/shared
COPY --from=bare /opt /out/bare
COPY --from=tools --chown=node /built /out/whole
COPY --from=tools --chown=node:users built/link /out/renamed
COPY --from=tools --chown=5 /built/[ug]* /out/matched/
COPY --from=tools --chown=5 /built/sub /later /out/replaced/
COPY --chown=node --chmod=4755 run.sh /out
COPY --from=tools --chmod=750 /built /out/shared/mode
COPY --from=tools /built/sub /out/shared/a/folder
COPY --from=tools /built/user /out/shared/a/file
COPY --from=tools /built/none* /out/shared/none/at/all
COPY run.sh /out/shared/b/file
COPY run.sh /out/shared/c/folder/
WORKDIR /out/shared/d/folder
"""


@pytest.mark.slow
def test_setuid_and_setgid_bits_count_as_with_buildkit(machine, shop):
    docker("build", "--tag=test-no-shell:1", "-", input=f"FROM scratch\nCOPY --from={IMAGE} /etc/issue /")
    write(shop, {".devcontainer.json": '{"build": {"dockerfile": "Dockerfile"}}', "run.sh": ""})
    # Had aibox fallen back on BuildKit, this step would have no network.
    (shop.path / "Dockerfile").write_text(f"{SET_ID}RUN curl -sf public.test/hello # {machine.namespace}")
    machine.configure("devcontainer = true\n")
    shop.aibox("create", "--yes")

    line = "find /out -printf '%M %U:%G %p\\n' | sort; find / -maxdepth 1 -name '.aibox-*'"
    theirs = docker("run", "--rm", docker("build", "--quiet", shop.path), "sh", "-c", line)
    assert "-rwsr-xr-x 1000:100 /out/renamed" in theirs and "drwxr-sr-x 0:100 /out/shared/b" in theirs
    assert shop.shell(f"sudo sh -c {shlex.quote(line)}").stdout.strip() == theirs


@pytest.mark.slow
def test_add_downloads_as_buildkit_does_but_on_the_sandboxs_network(machine, shop, here, start, tmp_path):
    machine.configure(f'devcontainer = true\nca_certs = ["{AUTHORITY}"]\n')
    (tmp_path / "a b.tar").write_text("old")
    os.utime(tmp_path / "a b.tar", (10**9, 10**9))
    site = start(Site(here, tmp_path))
    checksum = hashlib.sha256(b"hello\n").hexdigest()
    steps = f"""FROM scratch
    WORKDIR /bin
    ADD --link --chmod=755 "http://public.test/hello" tool
    FROM {IMAGE}
    ARG SITE=http://{here}:{site.port}
    COPY --from=0 /bin /out/bin
    ADD --chown=node $SITE/a%20b.tar?c=d .devcontainer.json /out/deep/er/
    ADD --checksum=sha256:{checksum} http://public.test/hello /out
    ADD $SITE /out/
    """

    def create(text, *options, code=0):
        write(shop, {".devcontainer.json": '{"build": {"dockerfile": "Dockerfile"}}', "Dockerfile": text})
        return shop.aibox("create", "--yes", *options, code=code).stderr

    assert "it has no network" in create(steps, "--net=none", code=1)
    assert f"aibox net allow host.docker.internal:{site.port}" in create(steps, "--net=internet", code=1)
    assert not site.requests
    shop.aibox("net", "allow", f"host.docker.internal:{site.port}")
    assert f"its checksum is sha256:{checksum}" in create(steps.replace(checksum, "0" * 64), code=1)

    line = "cd /out; find . -printf '%M %U:%G %p\\n' | sort; set hello deep/er/a*"
    line += '; cat "$@"; stat -c %Y "$@"'
    (shop.path / "Dockerfile").write_text(steps)
    theirs = docker("run", "--rm", docker("build", "--quiet", shop.path), "sh", "-c", line)
    create(steps)
    assert shop.shell(line).stdout.strip() == theirs

    for net in ("internet", "open"):
        (tmp_path / "a b.tar").write_text(net)
        create(f"{steps}ADD https://public.test/hello /{net}", f"--net={net}")
        assert shop.shell(f"cat /{net} /out/deep/er/a*").stdout == f"hello\n{net}"


@pytest.mark.slow
def test_a_published_feature_and_an_images_own_metadata_count(machine, shop, here, start, tmp_path):
    Names({(host := f"{machine.namespace}.test"): here})
    trusted, tls = authority(tmp_path, host)
    machine.configure(f'ca_certs = ["{trusted}"]\n')
    (tool := tmp_path / "tool").mkdir()
    for name in ("devcontainer-feature.json", "install.sh"):
        (tool / name).write_text(FILES[f".devcontainer/tool/{name}"])
    shutil.make_archive(tmp_path / "devcontainer-feature-tool", "gztar", tool)
    feature = f"https://{host}:{start(Site(here, tmp_path, tls=tls)).port}/devcontainer-feature-tool.tgz"
    (tmp_path / "devcontainer-feature-tool.tar.gz").rename(tmp_path / "devcontainer-feature-tool.tgz")

    label = [{"capAdd": ["SYS_PTRACE"], "remoteEnv": {"BASE": "${localEnv:HOME:its own}"}}]
    dockerfile = f"FROM {IMAGE}\nVOLUME /data\nRUN npm config -g set @a:registry=http://{here}:9/"
    options = "--tag=test-devcontainer:1", f"--label=devcontainer.metadata={json.dumps(label)}"
    docker("build", *options, "-", input=dockerfile)
    config = {"image": "test-devcontainer:1", "features": {feature: {}}}
    write(shop, {".devcontainer.json": json.dumps(config)})
    shop.aibox("init", "--yes")

    done = shop.shell(f'echo "$(tool), $BASE"; curl -s {here}:9; cat log')
    assert done.stdout == "red, its own\nthe feature's\n"
    assert "of its image and features: capAdd, privileged" in done.stderr
    assert ":9 " in shop.aibox("net", "log").stdout  # refused, though the image names it as a registry


@pytest.mark.slow
@pytest.mark.rootful
def test_the_other_services_are_reached_by_their_names(machine, shop, start):
    machine.configure(f'ca_certs = ["{AUTHORITY}"]')
    hub = start(registry.Registry()).host
    compose = f"""
    services:
      app: {{image: "{IMAGE}", environment: [URL=http://web/name], depends_on: [web]}}
      web:
        build: ../web
        command: [sh, -c, "sleep 2 && echo web >/name && httpd -f -p 80 -h /"]
        healthcheck: {{test: [CMD, wget, -qO-, "127.0.0.1/name"], interval: 1s, retries: 60}}
      near:
        image: {hub}/busybox
        command: [sh, -c, "echo near >/name && httpd -f -p 8080 -h /"]
        network_mode: service:app
        expose: [8080]
    """
    config = {"dockerComposeFile": "compose.yml", "service": "app", "postCreateCommand": "curl -s $URL >got"}
    files = {".devcontainer/devcontainer.json": json.dumps(config), ".devcontainer/compose.yml": compose}
    write(shop, files | {"web/Dockerfile": f"FROM {hub}/busybox\nEXPOSE 80\n"})

    shop.aibox("init", "--yes")
    for _ in ("new", "started again"):
        done = shop.shell("cat got; curl -s web/name localhost:8080/name", code=None)
        assert done.stdout == "web\nweb\nnear\n", done.stderr
        shop.aibox("stop")
