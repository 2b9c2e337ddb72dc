"""A machine whose /etc holds a company's settings for the agents."""

import subprocess

import pytest

from tests.support.machine import AIBOX


def company(machine, shop, files):
    """Returns its /etc, and what runs aibox with that."""
    etc = machine.root / "etc"
    subprocess.run(["cp", "-a", "/etc", etc], capture_output=True)  # as much as this user may read
    for name, text in files.items():
        (etc / name).parent.mkdir(parents=True, exist_ok=True)
        (etc / name).write_text(text)

    def aibox(*args):
        argv = ["bwrap", "--dev-bind", "/", "/", "--bind", etc, "/etc", AIBOX, *args]
        done = subprocess.run(
            argv, cwd=shop.path, env=machine.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return etc, aibox


@pytest.mark.slow
@pytest.mark.plain_user
def test_geminis_policies_hold_also_with_yolo(machine, shop, model):
    rule = (
        '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "mkdir"\ndecision = "deny"\npriority = 9\n'
    )
    machine.match_image()
    machine.give_agents(["gemini"])
    machine.env |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": model}
    _, aibox = company(machine, shop, {"gemini-cli/policies/acme.toml": rule})
    said = aibox("shell", "gemini --yolo -p 'RUN: touch allowed' && gemini --yolo -p 'RUN: mkdir forbidden'")
    assert "Security Warning" not in said
    assert {path.name for path in shop.path.iterdir()} & {"allowed", "forbidden"} == {"allowed"}


@pytest.mark.usefixtures("agents")
def test_they_hold_inside_and_age_no_conversation_out(machine, shop):
    files = {
        "claude-code/managed-settings.json": '{"env": {"COMPANY": "Acme"}}',
        "claude-code/CLAUDE.md": "Always rhyme.",
        "codex/config.toml": 'model = "acme"\r\ncheck_for_update_on_startup = true\r\n[tui]\r\n',
    }
    etc, aibox = company(machine, shop, files)
    (etc / "claude-code/managed-settings.json").chmod(0o640)

    # Claude sweeps some seconds after its start, and then leaves a mark.
    old = "~/.claude/projects/old/11111111-1111-4111-8111-111111111111.jsonl"
    aibox("shell", f"mkdir -p ~/.claude/projects/old; echo {{}} >{old}; touch -d '400 days ago' {old}")
    (shop.path / ".claude").mkdir()
    (shop.path / ".claude/settings.json").write_text('{"cleanupPeriodDays": 5}')
    swept = "until test -e ~/.claude/.last-cleanup; do sleep 0.1; done"
    assert "done: Acme" in aibox("--yolo", "-p", f"RUN: {swept}; echo $COMPANY")
    aibox("shell", f"test -e {old} && grep -rq --include='*.jsonl' 'Always rhyme' ~/.claude")

    (etc / "codex/config.toml").write_text((etc / "codex/config.toml").read_text().replace("acme", "newer"))
    said = aibox(
        "-e", f"OPENAI_BASE_URL={machine.model}/v1", "run", "codex", "exec", "--skip-git-repo-check", "hi"
    )
    assert "model: newer" in said
    assert "sandbox: danger-full-access" in said
