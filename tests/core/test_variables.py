import pytest

from aibox.core import variables
from aibox.core.agent import builtin_agents, variable_prefixes
from aibox.core.arguments import Options


def entering(setting, *given):
    name, _, value = setting.partition("=")
    options = Options()
    options.env = given
    return (
        variables.for_run({}, variable_prefixes(builtin_agents()), {name: value}, options).get(name) == value
    )


@pytest.mark.parametrize(
    "setting",
    [
        *("CLAUDE_CODE_OAUTH_TOKEN=x", "CLAUDE_CODE_USE_BEDROCK=1", "ANTHROPIC_MODEL=x", "OPENAI_API_KEY=x"),
        *("DISABLE_TELEMETRY=any", "DISABLE_ERROR_REPORTING=1", "DO_NOT_TRACK=1", "OTEL_SDK_DISABLED=true"),
        *("NEXT_TELEMETRY_DISABLED=1", "DOTNET_CLI_TELEMETRY_OPTOUT=True", "HOMEBREW_NO_ANALYTICS=1"),
        *("GEMINI_TELEMETRY_ENABLED=false", "SCARF_ANALYTICS=false", "SAM_CLI_TELEMETRY=0"),
    ],
)
def test_an_agents_settings_and_opt_outs_enter(setting):
    assert entering(setting)


@pytest.mark.parametrize(
    "setting",
    [
        *("CLAUDE_CODE_CHILD_SESSION=1", "CLAUDE_CODE_MESSAGING_TOKEN=x", "CLAUDE_CODE_TMPDIR=/tmp/x"),
        *("CLAUDE_CODE_SSE_PORT=1", "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR=3", "CLAUDECODE=1"),
        *("CODEX_THREAD_ID=x", "GEMINI_CLI=1", "GEMINI_CLI_IDE_AUTH_TOKEN=x"),
        *("ANALYTICS_KEY=secret", "NO_TELEMETRY_TOKEN=secret", "GEMINI_TELEMETRY_ENABLED=true"),
    ],
)
def test_those_of_a_host_agents_run_and_all_others_enter_only_by_name(setting):
    assert not entering(setting)
    assert entering(setting, setting.partition("=")[0])


@pytest.mark.parametrize(
    ("url", "inside"),
    [
        ("http://proxy.test:3128", "http://proxy.test:3128"),
        ("proxy.test:3128", "http://proxy.test:3128"),
        ("http://ann:pw@localhost:3128/", "http://ann:pw@host:3128/"),
        ("127.0.0.1:7890", "http://host:7890"),
        ("socks5://[::1]:1080", "socks5://host:1080"),
        ("http://localhost.test", "http://localhost.test"),
    ],
)
def test_a_proxy_gets_both_spellings_and_an_address_that_works_inside(url, inside):
    env = variables.host_proxies({"HTTPS_PROXY": url}, "host")
    assert env["https_proxy"] == env["HTTPS_PROXY"] == inside


def test_a_sandboxs_own_servers_are_exempt_beside_the_users_hosts():
    env = variables.host_proxies({"http_proxy": "http://localhost:1", "NO_PROXY": "a.test, .b.test"}, None)
    assert env["http_proxy"] == "http://localhost:1"
    assert {"a.test", ".b.test", "localhost", "127.0.0.1"} <= set(env["no_proxy"].split(","))


def test_without_a_proxy_nothing_is_set():
    assert variables.host_proxies({"NO_PROXY": "a.test", "https_proxy": ""}, "host") == {}
