"""What the classic builder is given. tests/environment/devcontainer has it build that."""

import pytest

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
    COPY --from=1 --chown=node /go /go
    ADD a.tar.gz /opt/
    """
    assert rewritten(text, BASE="ubuntu") == [
        "ARG BASE=debian",
        "FROM id-of-golang AS stage-1",
        'RUN echo "a <<b" && true',
        "FROM id-of-ubuntu AS stage-2",
        'COPY --from=stage-1 --chown=node ["/go", "/go"]',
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


def test_a_failed_steps_log_is_plain():
    log = ["Step 2/2 : RUN x", "\x1b[91mx: not found", "\x1b[0m ---> Removed intermediate container"]
    assert [*classic.readable(log)] == ["Step 2/2 : RUN x", "x: not found"]
