"""Show a sandbox's text as a desktop notification."""

import html
import os
import subprocess
import sys

from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.text import harmless
from aibox.desktop.keys import on_wsl
from aibox.desktop.programs import powershell

_TIMEOUT_S = 10
_MAX_TITLE, _MAX_BODY = 100, 400

_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"
# Windows shows a toast only for a program that it knows, so this one is PowerShell's.
_TOAST = (
    "$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, "
    "ContentType = WindowsRuntime]; $xml = $manager::GetTemplateContent('ToastText02'); "
    "$lines = $xml.GetElementsByTagName('text'); "
    "$lines.Item(0).InnerText = $env:AIBOX_TITLE; $lines.Item(1).InnerText = $env:AIBOX_BODY; "
    r"$app = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe'; "
    "$manager::CreateToastNotifier($app).Show([Windows.UI.Notifications.ToastNotification]::new($xml))"
)


def send(context: Context, title: str, body: str) -> None:
    """The sandbox's name comes first, so none can speak for another, or for this machine."""
    if not context.settings.notify:
        return
    title = _cut(f"[{context.sandbox_name}] {' '.join(title.split())}", _MAX_TITLE)
    argv, env = command(title, _cut(body, _MAX_BODY), dict(os.environ))
    try:
        subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
            cwd="/",
            env=env,
            check=True,
        )
    except FileNotFoundError as error:
        raise AiboxError(f"the host has no {argv[0]}", "On Linux, install libnotify there.") from error
    except (OSError, subprocess.SubprocessError) as error:
        raise AiboxError(
            "the host's desktop did not take the notification",
            "Start aibox from a desktop session, or set `notify = false`.",
        ) from error


def command(title: str, body: str, env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    if sys.platform == "darwin":
        return ["osascript", "-e", _APPLESCRIPT, title, body], env
    if on_wsl():
        return powershell(_TOAST, env, AIBOX_TITLE=title, AIBOX_BODY=body)
    # A body is markup, which can hold links and images, and notify-send expands its backslashes.
    body = html.escape(body, quote=False).replace("\\", "\\\\")
    return ["notify-send", "--app-name=aibox", "--", title, body], env | {"LC_ALL": "C.UTF-8"}


def _cut(text: str, length: int) -> str:
    text = harmless(text.replace("\r\n", "\n").strip())
    return text if len(text) <= length else text[: length - 1] + "…"
