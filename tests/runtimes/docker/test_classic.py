"""What the classic builder is given. tests/environment/devcontainer has it build that."""

import pytest

from aibox.core import dockerfile
from aibox.core.errors import AiboxError
from aibox.runtimes.docker import downloads
from aibox.runtimes.docker.classic import rewrite
from aibox.runtimes.docker.classic.stage import NeedsBuildKit
from aibox.runtimes.docker.engine import packed

CONFIGS = {
    "triggers": {"OnBuild": ["ADD http://a /"]},
    "two-lines": {"User": "me\nADD http://a /"},
    "volume": {"Volumes": {"/data": {}}, "Env": ['A=$b "c"'], "User": "me"},
}
CONTEXT = packed({"a/x": b"", "a/y": b""})


def describe(name):
    return {"Id": f"id-of-{name}", "Config": CONFIGS.get(name)}


def has_shell(image):
    return image != "id-of-distroless"


def rewritten(text, **arguments):
    files = rewrite.rewritten(
        text, arguments | {"TARGETPLATFORM": "linux/amd64"}, describe, has_shell, "stock", CONTEXT
    )
    return [" ".join(line.split()) for line in files["Dockerfile"].decode().split("\n")]


@pytest.mark.parametrize(
    "line",
    [
        "ADD http://localhost/a /",
        'ADD ["http:\\/\\/localhost/a", "/"]',
        "ADD ht'tp:'//localhost/a /",
        "A\\\nDD http://localhost/a /",
        "ARG URL\nADD $URL /",
        'ARG OWNER="0:0 http://localhost/a"\nADD --chown=$OWNER a /',
        "ADD $OF_THE_IMAGE /",
        "ONBUILD RUN true",
        "FROM triggers",
        "FROM two-lines\nWORKDIR /a",
        "ARG A\nFROM ${A^^}",
        "FROM --platform=linux/s390x debian",
        "RUN --network=host true",
        "RUN --security=insecure true",
        "RUN --mount=target=. true",
        "RUN --mount=type=secret,id=a,required true",
        "COPY --parents a /",
        "ADD --chown=me a.tar.gz /",
        "FROM scratch\nCOPY --chown=me a /",
        "FROM distroless\nCOPY --chown=me a /",
    ],
)
def test_it_never_gets_what_could_have_the_engine_download_or_what_it_would_get_wrong(line):
    with pytest.raises(NeedsBuildKit):
        rewritten(f"FROM debian\n{line}", URL="http://localhost/a")


def test_only_the_stages_that_are_needed_stay_and_each_image_is_the_one_that_was_checked():
    text = """# escape=`
    ARG BASE=debian
    FROM triggers AS unused
    FROM golang AS Tools
    RUN echo "a <<b" \\\r
      # a comment
      && true
    FROM $BASE
    COPY --from=1 /go /go
    COPY --chown=:node a /a
    ADD a.tar.gz /opt/
    """
    assert rewritten(text, BASE="ubuntu") == [
        "ARG BASE=debian",
        "FROM id-of-golang AS stage-1",
        'RUN echo "a <<b" && true',
        "FROM id-of-ubuntu AS stage-2",
        'COPY --from=stage-1 ["/go", "/go"]',
        'COPY --chown=0:node ["a", "/a"]',
        'ADD ["a.tar.gz", "/opt/"]',
    ]


def test_a_stage_inherits_arguments_and_no_step_runs_with_a_volume():
    text = "FROM volume AS base\nARG NAME=me\nVOLUME /home/$NAME\nFROM base\nRUN touch /data/$NAME"
    assert rewritten(text) == [
        "FROM scratch AS stage-0",
        "COPY --from=id-of-volume / /",
        r'ENV "A"="\$b \"c\""',
        'SHELL ["/bin/sh", "-c"]',
        'WORKDIR "/"',
        "USER me",
        "ARG NAME=me",
        "FROM stage-0 AS stage-1",
        "ARG NAME=me",
        "RUN touch /data/$NAME",
        'VOLUME ["/data"]',
        "VOLUME /home/me",
    ]


@pytest.mark.parametrize(
    ("line", "lines"),
    [
        ("COPY none* /new/", []),
        ("COPY none* ./a/x* /new", ['COPY ["a/x*", "/new"]']),
        ("COPY ?/[^z] /new", ['COPY ["?/[^z]", "/new/"]']),
    ],
)
def test_a_pattern_may_match_nothing_or_one_file_or_several(line, lines):
    assert rewritten(f"FROM scratch\n{line}")[1:] == lines


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("FROM debian\nCOPY a /a\nWORKDIR /app\nCOPY a .\nCOPY a /.aibox/kits/a", 0),
        ("FROM distroless\nCOPY a /opt/a\nWORKDIR /opt/b", 0),
        ("FROM debian\nCOPY a/x /opt/a/x", 1),
        ("FROM debian\nWORKDIR /opt/a", 1),
    ],
)
def test_a_folder_gets_a_step_for_its_group_only_where_it_could_inherit_one(text, steps):
    assert sum(line.startswith("RUN") for line in rewritten(text)) == steps


def test_an_argument_outranks_a_variable_of_the_image_for_the_build_alone():
    lines = rewritten("ARG A=for-$TARGETPLATFORM\nFROM volume\nARG A\nRUN true")
    assert lines[:2] == ["ARG TARGETPLATFORM", "ARG A=for-$TARGETPLATFORM"]
    assert lines[-4:-2] == ['ENV "A"="for-linux/amd64"', "RUN true"]
    assert lines[-1] == r'ENV "A"="\$b \"c\""'


@pytest.mark.parametrize(
    ("line", "moved"),
    [
        ("COPY . /x", "COPY p/./. /x"),
        ('ADD --chown=1 ["../a b", "/c", "/x/"]', 'ADD --chown=1 ["p/./a b", "p/./c", "/x/"]'),
        ("COPY --parents a/./b .git* /x", "COPY --parents p/a/./b p/./.git* /x"),
        ("RUN --mount=target=/x,rw true", "RUN --mount=target=/x,rw,source=p/./ true"),
        ("RUN --mount=from=a,target=/x --mount=type=cache,target=/y true", None),
        ("COPY --from=a . /x", None),
        ('FROM a\nARG URL\nADD "$URL" /x', None),
        ("RUN << END\nCOPY . /\nEND", "RUN <<END\nCOPY . /\nEND"),
        ("RUN echo $((1 << n ))\nCOPY a /", "RUN echo $((1 << n ))\nCOPY p/./a /"),
        ("COPY <<A /x\nCOPY . /\n  A\nA", None),
    ],
)
def test_the_projects_files_are_copied_from_a_folder_that_has_none_of_aiboxs(line, moved):
    assert dockerfile.reading_from("p", line, {"URL": "https://a/b"}) == (moved or line)


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("${V#*.} ${V##*.} ${V#v}", "2.3 3 1.2.3"),
        ("${V%.*} ${V%%.*} ${V%-rc?}", "v1.2 v1 v1.2.3"),
        ("${V/./_} ${V//./} ${V//./\\/}", "v1_2.3 v123 v1/2/3"),
        ("${V:-${NONE}} ${NONE:-${V}}", "v1.2.3 v1.2.3"),
    ],
)
def test_variables_are_filled_in_as_the_builders_do_it(word, value):
    assert dockerfile.filled(word, {"V": "v1.2.3"}) == value


def with_downloads(text):
    return downloads.as_steps(text, {}, lambda _: {"Env": ["VERSION=v7"]}, "stock")


def test_a_download_is_a_step_of_a_stage_of_its_own():
    text = """ARG BASE=debian
    FROM $BASE AS unused
    ADD https://a.test/b.git /
    FROM $BASE
    ADD --chmod=755 --unpack=false "https://a.test/${VERSION#v}/a%20b?c=d" local /bin/
    FROM $BASE
    COPY --from=1 /bin /bin"""
    lines = with_downloads(text).split("\n")
    assert lines[:2] == ["ARG BASE=debian", "FROM stock AS aibox-download-0"]
    assert lines[2].endswith('"https://a.test/7/a%20b?c=d", "a b", ""]')
    assert lines[6:] == [
        'COPY --from=aibox-download-0 --chmod=755 ["/download/a b", "/bin/"]',
        'ADD --chmod=755 ["local", "/bin/"]',
        "FROM $BASE",
        "COPY --from=2 /bin /bin",
    ]


def test_only_a_download_with_a_checksum_can_come_from_the_cache():
    pinned, loose = (f"FROM a\nADD {flag} http://a.test/b /" for flag in ("--checksum=sha256:00", ""))
    assert with_downloads(pinned) == with_downloads(pinned)
    assert with_downloads(loose) != with_downloads(loose)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ADD https://a.test/b.git#main /", "To clone or unpack"),
        ("ADD git@a.test:b /", "To clone or unpack"),
        ("ADD ftp://a.test/b /", "To clone or unpack"),
        ("ADD --unpack https://a.test/b.tar /", "To clone or unpack"),
        ("ADD --checksum=md5:00 https://a.test/b /", "md5:00 is not a checksum"),
    ],
)
def test_what_is_more_than_a_download_is_refused(line, said):
    with pytest.raises(AiboxError) as error:
        with_downloads(f"FROM debian\n{line}")
    assert said in f"{error.value.message} {error.value.hint}"


def test_a_failed_steps_log_is_plain():
    log = ["Step 2/2 : RUN x", "\x1b[91mx: not found", "\x1b[0m ---> Removed intermediate container"]
    log += ["The command '/bin/sh -c a long", "script' returned a non-zero code: 127"]
    assert [*rewrite.readable(log)] == ["Step 2/2 : RUN x", "x: not found", "That step ended with code 127"]
