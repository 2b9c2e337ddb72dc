"""What the classic builder is given. tests/environment/devcontainer has it build that."""

import pytest

from aibox.core import dockerfile
from aibox.runtimes.docker import classic

CONFIGS = {
    "triggers": {"OnBuild": ["ADD http://a /"]},
    "two-lines": {"User": "me\nADD http://a /"},
    "volume": {"Volumes": {"/data": {}}, "Env": ['A=$b "c"'], "User": "me"},
}


def describe(name):
    return {"Id": f"id-of-{name}", "Config": CONFIGS.get(name)}


def rewritten(text, **arguments):
    files = classic.rewritten(text, arguments | {"TARGETPLATFORM": "linux/amd64"}, describe, "stock")
    return [" ".join(line.split()) for line in files["Dockerfile"].decode().split("\n")]


@pytest.mark.parametrize(
    "line",
    [
        "ADD http://localhost/a /",
        'ADD ["http:\\/\\/localhost/a", "/"]',
        "ADD ht'tp:'//localhost/a /",
        "A\\\nDD http://localhost/a /",
        "ARG URL\nADD $URL /",
        "ADD $OF_THE_IMAGE /",
        "ONBUILD RUN true",
        "FROM triggers",
        "FROM two-lines\nWORKDIR /a",
        "ARG A\nFROM ${A#b}",
        "FROM --platform=linux/s390x debian",
        "RUN --network=host true",
        "RUN --security=insecure true",
        "RUN --mount=target=. true",
        "COPY --parents a /",
    ],
)
def test_it_never_gets_what_could_have_the_engine_download_or_what_it_would_get_wrong(line):
    with pytest.raises(classic.NeedsBuildKit):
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
    COPY --from=1 --chown=:node /go /go
    ADD a.tar.gz /opt/
    """
    assert rewritten(text, BASE="ubuntu") == [
        "ARG BASE=debian",
        "FROM id-of-golang AS stage-1",
        'RUN echo "a <<b" && true',
        "FROM id-of-ubuntu AS stage-2",
        'COPY --from=stage-1 --chown=0:node ["/go", "/go"]',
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


def test_a_pattern_may_match_nothing_in_a_stage_too():
    assert rewritten("FROM debian AS a\nFROM debian\nCOPY --from=a /x/./*.so /lib/")[1:] == [
        "FROM stage-0 AS aside-1",
        "COPY .aibox-empty/ /.aibox-empty/",
        "FROM id-of-debian AS stage-1",
        'COPY --from=aside-1 ["x/*.so", ".aibox-empty/", "/lib/"]',
    ]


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
        ("COPY <<A /x\nCOPY . /\n  A\nA", None),
    ],
)
def test_the_projects_files_are_copied_from_a_folder_that_has_none_of_aiboxs(line, moved):
    assert dockerfile.reading_from("p", line) == (moved or line)


def test_a_failed_steps_log_is_plain():
    log = ["Step 2/2 : RUN x", "\x1b[91mx: not found", "\x1b[0m ---> Removed intermediate container"]
    assert [*classic.readable(log)] == ["Step 2/2 : RUN x", "x: not found"]
