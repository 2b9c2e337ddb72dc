"""The real Gemini CLI, against the scripted model."""

import pytest

from tests.support.internet import AUTHORITY
from tests.support.waiting import until

DECRYPT = """
const [os, fs, crypto] = ["os", "fs", "crypto"].map(require)
const text = fs.readFileSync(`${os.homedir()}/.gemini/gemini-credentials.json`, "utf8")
const [nonce, tag, data] = text.split(":").map((part) => Buffer.from(part, "hex"))
const key = crypto.scryptSync("gemini-cli-oauth", `${os.hostname()}-${os.userInfo().username}-gemini-cli`, 32)
console.log(String(crypto.createDecipheriv("aes-256-gcm", key, nonce).setAuthTag(tag).update(data)))
"""


@pytest.fixture(autouse=True)
def gemini(machine, model):
    machine.use_model(model)
    machine.give_agents(["gemini"])


@pytest.mark.parametrize("runtime", ["docker"])  # the runtime has little part in it
@pytest.mark.slow
def test_it_works_unattended_and_is_found_billed_moved_and_resumed_at_its_prompt(machine, shop):
    def shows(text):
        until(lambda: text in machine.aibox("peek", name).stdout, lambda: machine.aibox("peek", name).stdout)

    def becomes(state):
        def seen():
            return [(each["conversation"], each["state"]) for each in machine.json("status", "-w")["agents"]]

        until(lambda: seen() == [(found["id"], state)], seen)

    machine.env |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": machine.model}
    settings = '\ufeff// mine\r\n{"privacy": {"usageStatisticsEnabled": false}}\r\n'
    shop.shell("mkdir ~/.gemini; cat >~/.gemini/settings.json", input=settings)
    assert "done" in shop.run("gemini", "--yolo", "-p", "RUN: echo by gemini > made.txt").stdout
    assert [(path.name, path.read_text()) for path in shop.path.iterdir()] == [("made.txt", "by gemini\n")]

    # It is old by now, and the project asks for old conversations to be deleted.
    shop.shell(r"sed -i -E 's/\"20[0-9]{2}-/\"2020-/g' ~/.gemini/tmp/*/chats/*.jsonl")
    (shop.path / ".gemini").mkdir()
    (shop.path / ".gemini/settings.json").write_text('{"general": {"sessionRetention": {"enabled": true}}}')
    shop.run("gemini", "--list-sessions")

    (found,) = machine.json("sessions", "search", "BY GEMINI")["sessions"]
    assert (found["agent"], found["project"], found["messages"]) == ("gemini", str(shop.path), 2)
    (row,) = machine.json("usage")["rows"]
    assert (row["agent"], row["input_tokens"], row["output_tokens"]) == ("gemini", 200, 20)

    old, shop.path = shop.path, shop.path.rename(shop.path.with_name("store"))
    machine.aibox("migrate", "--map", f"{old}={shop.path}", "--yes")
    name = machine.aibox("sessions", "resume", found["id"][:8], "--detach").stdout.strip()
    shows("Type your message")  # with no question about trust or the way to log in
    shows("echo by gemini")
    shows("1 GEMINI.md file")  # the note
    (shop.path / "made.txt").write_text("edited")
    machine.aibox("send", name, "RUN: until test -e go; do sleep 0.1; done")
    shows("Allow once")
    assert shop.json("checkpoints")["checkpoints"][0]["reason"] == "before a turn of gemini"
    becomes("waiting")
    machine.aibox("send", name, "")
    becomes("working")
    (shop.path / "go").touch()
    becomes("waiting")


@pytest.mark.slow
def test_a_key_that_is_typed_into_its_dialog_moves_to_the_gateway(machine, shop):
    def shows(text):
        until(lambda: text in machine.aibox("peek", name).stdout, lambda: machine.aibox("peek", name).stdout)

    def saved():
        (shop.path / "decrypt.js").write_text(DECRYPT)
        return shop.run("node", "decrypt.js", code=None).stdout

    machine.configure(f'ca_certs = ["{AUTHORITY}"]')
    machine.aibox("create", "--yes", cwd=shop.path)
    settings = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
    shop.shell("mkdir -p ~/.gemini; cat >~/.gemini/settings.json", input=settings)
    name = shop.aibox("--detach", "run", "gemini").stdout.strip()
    shows("Enter Gemini API Key")
    machine.aibox("send", name, "made-up-typed-key")
    until(lambda: "aibox-kept-" in saved(), saved)
    assert "made-up" not in saved()
    machine.aibox("stop", name)
    assert "done" in shop.run("gemini", "--yolo", "-p", "RUN: touch made").stdout
    assert (shop.path / "made").exists()
