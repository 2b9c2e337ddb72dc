"""No sandbox can change unasked what the host builds or trusts."""

import os

import pytest

from aibox.config.authorities import agreed
from aibox.context import Context
from aibox.core.arguments import parse
from aibox.core.errors import AiboxError, Declined
from aibox.environment import authorities, kits
from aibox.launch.planning import make_plan
from tests.access.conftest import planner  # noqa: F401
from tests.network.outside import authority
from tests.workspaces.plain import sh


@pytest.fixture
def user(planner):  # noqa: F811
    """`user.asked(config)` is the question of a launch, if it has one."""

    def asked(config, *, agrees=True):
        questions = []

        def confirm(question):
            questions.append(question)
            if not agrees:
                raise Declined("you said no", "")

        planner.confirm = confirm
        (planner.home / ".config/aibox/config.toml").write_text(config)
        planner.context = Context(parse(["-C", str(planner.project)]).options, planner)
        plan = make_plan(planner.context)
        kits.approve(planner.context, plan)
        authorities.approve(planner.context, plan)
        return "".join(questions)

    planner.asked = asked
    return planner


@pytest.mark.parametrize(
    ("reference", "links"),
    [
        ("~/out/kit", ":"),
        ("kit", "mkdir kits; ln -s ~/out/kit kits/"),
        ("kit", "ln -s ~/out kits"),
        ("kit", "mkdir -p kits/kit; cp ~/out/kit/kit.toml kits/kit; ln -s ~/out/kit/setup.sh kits/kit/"),
    ],
)
def test_a_kit_with_a_file_outside_the_config_folder_is_approved_at_each_change(user, reference, links):
    home, config = f"HOME={user.home}; ", f'kits = ["{reference}"]'
    sh(user.home, """mkdir -p out/kit; cd out/kit; echo 'setup = "setup.sh"' >kit.toml; echo : >setup.sh""")
    sh(user.home / ".config/aibox", home + links)
    assert "runs as root setup.sh" in user.asked(config)
    assert not user.asked(config)
    sh(user.home, "echo reboot >out/kit/setup.sh")
    assert "has changed since you agreed to it (setup.sh)" in user.asked(config)


def test_shipped_kits_and_the_users_own_need_no_approval_even_among_dotfiles(user):
    sh(user.home, "mv .config/aibox dotfiles; ln -s ../dotfiles .config/aibox; mkdir -p dotfiles/kits/mine")
    sh(user.home, "touch dotfiles/kits/mine/kit.toml")
    assert not user.asked('kits = ["python", "mine"]')


@pytest.mark.parametrize(
    "name", [".config/aibox/config.toml", ".config/aibox/Dockerfile.extra", ".aibox/config"]
)
@pytest.mark.parametrize("make", ["touch", "ln -s ../../elsewhere"])
def test_a_folder_that_the_settings_lead_into_or_through_is_no_project(user, monkeypatch, name, make):
    monkeypatch.setenv("AIBOX_CONFIG", str(user.home / "other.toml"))
    sh(user.home, f"mkdir .aibox; touch elsewhere; {make} code/shop/file; ln -s $PWD/code/shop/file {name}")
    with pytest.raises(AiboxError, match="shop/file, which controls the sandboxes"):
        user.asked("")


def test_a_certificate_that_is_added_later_is_trusted_only_once_it_is_approved(user, monkeypatch):
    first, second = (authority(folder)[0].read_text() for folder in (user.home, user.project))
    file = user.project / "ca.pem"
    config = f'ca_certs = ["{file}"]'
    file.write_text(first)
    assert not user.asked(config)

    file.write_text(first + second)
    monkeypatch.setitem(os.environ, "AIBOX_NAMESPACE", "another")
    with pytest.raises(Declined):
        user.asked(config, agrees=False)
    assert agreed(user.context.folders, [str(file)]) == (first,), "which is all that installs agents"
    assert f"1 new certificate in {file}" in user.asked(config)
    assert not user.asked(config)

    for text in (first, second):
        (user.home / ".config/aibox/ca.pem").write_text(text)
        assert not user.asked('ca_certs = ["~/.config/aibox/ca.pem"]')
