"""Finding the cluster and signing in, against a stand-in for its API server."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Server(ThreadingHTTPServer):
    """It has no object, and takes one token."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.token, self.routes = "first", []
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.routes.append(route := self.path.partition("?")[0])
        status = 200 if "?" in self.path or route == "/version" else 404
        body = json.dumps({"gitVersion": "v1.33.0", "items": [], "message": "no"}).encode()
        self.send_response(status if self.headers["Authorization"] == f"Bearer {self.server.token}" else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(offline, start):
    offline.env["AIBOX_RUNTIME"] = "kubernetes"
    (offline.home / ".kube").mkdir()
    return start(Server())


def kubeconfig(server, name, user='{token: "first"}'):
    return f"""# {name}
current-context: {name}
clusters: [{{name: {name}, cluster: {{server: "{server.url}"}}}}]
users: [{{name: {name}, user: {user}}}]
contexts: [{{name: {name}, context: {{cluster: {name}, user: {name}, namespace: of-{name}}}}}]
"""


def test_the_context_is_the_one_that_kubectl_would_use(offline, server):
    def namespace(*args):
        offline.aibox(*args, "status")
        return server.routes[-1].split("/")[4]

    work, home = offline.home / "work", offline.home / "home"
    work.write_text("\ufeff" + kubeconfig(server, "work"), newline="\r\n")
    home.write_text(kubeconfig(server, "home"))
    offline.env["KUBECONFIG"] = f"{work}:{offline.home}/absent:{home}"
    assert (namespace(), namespace("--context", "home")) == ("of-work", "of-home")
    work.write_text(work.read_text().replace("current-context: work", "current-context: home"))
    assert namespace() == "of-home"
    assert "one of: home, work" in offline.aibox("--context", "typo", "status", code=1).stderr
    assert "no `--all-contexts`" in offline.aibox("status", "--all-contexts", code=1).stderr


def test_a_plug_in_runs_only_when_its_token_is_refused(offline, server):
    (token := offline.home / "token").write_text("first")
    (plug_in := offline.home / "plug-in.py").write_text(
        "import json\n"
        f"open('{offline.home}/calls', 'a').write('.')\n"
        f"status = {{'token': open('{token}').read()}}\n"
        "print(json.dumps({'apiVersion': 'client.authentication.k8s.io/v1', 'kind': 'ExecCredential', "
        "'status': status}))"
    )
    run = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": [str(plug_in)]}
    (offline.home / ".kube/config").write_text(kubeconfig(server, "cloud", json.dumps({"exec": run})))
    for text, calls in (("first", "."), ("first", "."), ("second", "..")):
        server.token = text
        token.write_text(text)
        assert "Kubernetes v1.33.0" in offline.aibox("version").stdout
        assert (offline.home / "calls").read_text() == calls
    [saved] = offline.home.glob("**/kubernetes/*/access.json")
    assert saved.stat().st_mode & 0o77 == 0
    server.token = "another"
    assert "Sign in to the cluster again" in offline.aibox("status", code=1).stderr


def test_what_is_wrong_or_cannot_work_is_named(offline, server):
    shop, config = offline.project("shop"), offline.home / ".kube/config"
    assert "there is no kubeconfig" in offline.aibox("status", code=1).stderr
    config.write_text("users: [{token: secret-text")
    said = offline.aibox("status", code=1).stderr
    assert "cannot use the kubeconfig" in said and "line 1" in said and "secret-text" not in said

    config.write_text(kubeconfig(server, "work"))
    assert "cannot run on the real folder" in shop.run("true", code=125).stderr
    (data := offline.home / "data").mkdir()
    for setting, named in {
        f'mounts = ["{data}"]': f"cannot mount {data}",
        "pids = 100": "cannot limit `pids`",
        'packages = ["htop"]': "aibox config set registry",
    }.items():
        offline.configure(setting)
        assert named in shop.aibox("--workspace", "fix", "run", "true", code=125).stderr

    config.write_text(kubeconfig(server, "work").replace(server.url, f"https{server.url[4:]}"))
    assert "cannot reach the cluster" in offline.aibox("status", code=1).stderr
