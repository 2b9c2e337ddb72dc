"""Find the cluster that `kubectl` would use, and sign in to it, through the official client library.

That takes a second, and more with a plug-in such as a cloud's. So the result is kept in a private folder,
until the kubeconfig changes or the cluster refuses it.
"""

import hashlib
import json
import os
import tempfile
import time
from base64 import b64encode
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.files import write_whole
from aibox.host import launch_cache
from aibox.runtimes.kubernetes.wire import ACCESS, CLIENT

_PROXY_VARIABLES = ("https_proxy", "http_proxy", "no_proxy")


def files() -> list[str]:
    named = os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [os.path.abspath(os.path.expanduser(path)) for path in named.split(os.pathsep) if path]


def resolve(folders: Folders, context: str | None) -> str:
    """The folder for `wire.Api`. It always means the same cluster, whichever context is current later."""
    proxies = sorted((name, text) for name, text in os.environ.items() if name.lower() in _PROXY_VARIABLES)
    name, key, began = f"kubeconfig-{_digest(files(), context)}", _digest(proxies), time.time_ns()
    with folders.lock("kubeconfig"):  # so that runs which start at once sign in once
        known = launch_cache.recall(name, key).get("folder")
        if known and os.path.exists(f"{known}/{ACCESS}"):
            return str(known)
        (parent := folders.cache / "kubernetes").mkdir(0o700, parents=True, exist_ok=True)
        access, client = _sign_in(files(), context, parent)
        folder = parent / _digest(files(), access["context"], access["server"], access["namespace"])
        _save(folder, access, client)
        launch_cache.remember(name, key, {"folder": str(folder)}, files(), began)
    return str(folder)


def renew(folder: str, old: dict[str, Any]) -> None:
    access, client = _sign_in(old["files"], old["context"], Path(folder).parent)
    if (access["server"], access["namespace"]) != (old["server"], old["namespace"]):
        raise AiboxError(f"the context {old['context']} now leads elsewhere", "Run the command again.")
    _save(Path(folder), access, client)


def _save(folder: Path, access: dict[str, Any], client: bytes) -> None:
    write_whole(folder / CLIENT, client, 0o600)
    write_whole(folder / ACCESS, json.dumps(access).encode(), 0o600)


def _sign_in(paths: list[str], context: str | None, scratch: Path) -> tuple[dict[str, Any], bytes]:
    """What wire.py needs, and the client's certificate with its key."""
    try:
        from kubernetes import client, config
    except ImportError as error:
        raise Unsupported(
            "the kubernetes runtime needs a library that is not installed",
            "Install aibox again with its extra, as in: uv tool install '.[kubernetes]'",
        ) from error
    if not (present := [path for path in paths if os.path.exists(path) and os.path.getsize(path)]):
        raise AiboxError(
            f"there is no kubeconfig at {' or '.join(paths)}", "Set KUBECONFIG to your cluster's."
        )

    found = client.Configuration()
    with tempfile.TemporaryDirectory(dir=scratch) as private:
        try:
            name, namespace = _context(present, context)
            config.load_kube_config(os.pathsep.join(present), name, found, temp_file_path=private)
            authority, certificate, key = (
                Path(path).read_bytes() if path else b""
                for path in (found.ssl_ca_cert, found.cert_file, found.key_file)
            )
            server = urlsplit(found.host)
            port = server.port or (443 if server.scheme == "https" else 80)
        except AiboxError:
            raise
        except Exception as error:  # the library lets all kinds through, for a file that is not as it expects
            # Without the lines that YAML's errors quote, which may hold a token.
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            if mark := getattr(error, "problem_mark", None):
                problem = f"line {mark.line + 1}: {problem}"
            raise AiboxError(
                f"cannot use the kubeconfig {', '.join(present)}: {problem}",
                "Check it with `kubectl config view`.",
            ) from error
    access = {
        "files": paths,
        "context": name,
        "namespace": namespace,
        "server": found.host,
        "netloc": server.netloc,
        "host": server.hostname or "",
        "port": port,
        "path": server.path,
        "server_name": found.tls_server_name or server.hostname or "",
        "verify": found.verify_ssl,
        "authority": authority.decode("ascii", "ignore"),
        "has_certificate": bool(certificate),
        "authorization": next(iter(found.api_key.values()), "").strip(),
        "proxy": _proxy(found.proxy, found.host),
    }
    return access, certificate + b"\n" + key


def _context(paths: list[str], wanted: str | None) -> tuple[str, str]:
    """Its name and its namespace. For kubectl the first file's current context wins, and not the last's."""
    import yaml

    tables = [yaml.safe_load(Path(path).read_bytes()) or {} for path in paths]
    known = {one["name"]: one["context"] for table in tables[::-1] for one in table.get("contexts") or ()}
    name = wanted or next(filter(None, (table.get("current-context") for table in tables)), "")
    if name not in known:
        raise AiboxError(
            f"the kubeconfig has no context {name}" if name else "the kubeconfig has no current context",
            f"Give --context one of: {', '.join(sorted(known)) or '(none)'}",
        )
    return name, known[name].get("namespace") or "default"


def _proxy(url: str | None, server: str) -> tuple[str, int, str] | None:
    """Its host and port, and the header that logs in to it. The library also takes one from the variables."""
    from requests.utils import should_bypass_proxies

    inherited = url in (os.environ.get(form) for name in _PROXY_VARIABLES for form in (name, name.upper()))
    is_local = urlsplit(server).hostname in ("localhost", "127.0.0.1", "::1")
    if not url or (inherited and (is_local or should_bypass_proxies(server, None))):
        return None
    proxy = urlsplit(url if "://" in url else f"http://{url}")
    if proxy.scheme != "http":
        raise Unsupported(
            f"the kubernetes runtime cannot reach a cluster through a {proxy.scheme} proxy",
            "Use an http:// one, or exempt the cluster in NO_PROXY.",
        )
    login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    header = f"Proxy-Authorization: Basic {login}\r\n" if proxy.username else ""
    return proxy.hostname or "", proxy.port or 80, header


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
