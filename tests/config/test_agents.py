import pytest

from aibox.config import load
from aibox.core.agent import builtin_agents
from aibox.core.errors import AiboxError

MINE = '[agents.mine]\npackage = "npm:my-agent"\n'


def declared(text):
    top, _ = load.parse(text, "config.toml")
    return load.checked(top)["agents"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[agents.mine]\nyolo = ["-y"]', "agents.mine.package is missing"),
        ('[agents.mine]\npackage = "my-agent"', 'like "npm:my-agent" or "pypi:my-agent"'),
        ('[agents.mine]\npackage = "npm:--prefix=/"', 'like "npm:my-agent"'),
        ('[agents."My Agent"]\npackage = "npm:a"', "lower case"),
        ('[agents]\nmine = "npm:a"', "line 2: agents.mine should be a table"),
        ('agents = ["mine"]', "a table for each agent"),
        (f'{MINE}yolo = "-y"', "line 3: agents.mine.yolo should be a list"),
        (f'{MINE}login_file = [".a"]', "no key mine.login_file. Did you mean login_files?"),
        (f'{MINE}login_files = ["~/.a/auth"]', "from the top of the home"),
        (f'{MINE}setup_files = ["../other"]', "from the top of the home"),
        (f'{MINE}variables = [""]', "prefixes of names"),
        (f'logins = ["mien"]\n{MINE}', "Did you mean mine?"),
        ('[projects."~/shop".agents.mine]\npackage = "npm:a"', "all projects share the same agents"),
    ],
)
def test_a_mistake_in_a_record_is_named(text, said):
    with pytest.raises(AiboxError) as raised:
        declared(text)
    assert said in raised.value.message


@pytest.mark.parametrize(
    ("package", "name"),
    [("npm:@me/a@^1.2", "@me/a"), ("npm:a@next", "a"), ("pypi:a_b[cli]>=2,<3", "a_b"), ("pypi:a", "a")],
)
def test_a_package_may_have_a_version(package, name):
    assert declared(f'logins = ["mine"]\n[agents.mine]\npackage = "{package}"')["mine"].package_name == name


def test_a_table_changes_a_shipped_record_and_only_another_package_is_installed_anew():
    shipped, changed = builtin_agents()["codex"], declared('[agents.codex]\nflags = ["-x"]')["codex"]
    assert (changed.flags, changed.api, changed.program) == (("-x",), shipped.api, shipped.program)
    assert declared('[agents.codex]\npackage = "npm:@openai/codex@0.1"')["codex"].program != shipped.program
