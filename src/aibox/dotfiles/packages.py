"""A sandbox's package settings, from the user's files and variables: registries and rules, and no token."""

import base64
import configparser
import io
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli_w

from aibox.core import redact
from aibox.core.host_rules import Rule
from aibox.core.variables import PACKAGE_RULES
from aibox.dotfiles.bundle import Bundle, config_home, short

# Only what is listed enters. The rest names the host's folders, programs, proxies and logins.
_NPM = re.compile(
    r"(@[^:]+:)?registry|ignore-scripts|strict-ssl|save-(exact|prefix)|fund|audit(-level)?|engine-strict|before"
    r"|legacy-peer-deps|package-lock|update-notifier|min(imum)?-release-age(-exclude)?|allow-git|always-auth"
    r"|auto-install-peers|strict-peer-dependencies|replace-registry-host|init[-.](author[-.]\w+|license|version)"
)
_PYTHON = re.compile(
    r"(extra-)?index(-url)?|find-links|trusted-host|allow-insecure-host|index-strategy|timeout|retries"
    r"|no-index|(only|no|prefer)-binary(-package)?|no-build(-package)?|require-(hashes|virtualenv)"
    r"|pre(release)?|resolution|exclude-newer(-package)?|uploaded-prior-to|disable-pip-version-check"
    r"|native-tls|python-(preference|downloads|install-mirror)|add-bounds|pip"
)
# The variables that name registries, by their presets, and those that hold rules.
_URL_VARIABLES = {
    "npm": re.compile(r"(?i:npm_config_registry)|YARN_(REGISTRY|NPM_REGISTRY_SERVER)"),
    "pypi": re.compile(r"(PIP|UV)_(EXTRA_)?INDEX_URL|UV_(DEFAULT_)?INDEX"),
    "go": re.compile(r"GOPROXY"),
    "cargo": re.compile(r"CARGO_REGISTRIES_\w+_INDEX"),
}
_UV_INDEX = ("name", "url", "default", "explicit", "format", "authenticate", "ignore-error-codes")
_REFERENCE = re.compile(r"\$\{(\w+)\??\}")
# Some registries take the token as a part of the path.
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[A-Za-z\d]{16,}(?=/|$)")


@dataclass(frozen=True)
class Token:
    variable: str  # its name in `secrets`
    host: str
    file: Path
    value: str | None = field(repr=False)  # None if the file only names a variable of the user's

    @property
    def is_offered(self) -> bool:
        """A login for npm's public registry is there to publish, which one `y` for all must not allow."""
        return "npmjs" not in self.host.split(".")


class Packages:
    """`stand_ins` has each variable that a sandbox gets, with the text to send for it."""

    def __init__(self, bundle: Bundle, stand_ins: Mapping[str, str]) -> None:
        self._bundle, self._stand_ins, self._file = bundle, stand_ins, Path()
        self.tokens: dict[str, Token] = {}
        self.urls: dict[str, list[str]] = {preset: [] for preset in _URL_VARIABLES}
        self.variables = dict(self._variables())
        # By their place in the home. pip reads this one before the file that `pip config set` writes.
        made = {".npmrc": self._npm(), ".pip/pip.conf": self._pip(), ".config/uv/uv.toml": self._uv()}
        self.files = {place: text.encode() for place, text in made.items() if text}

    def _variables(self) -> Iterator[tuple[str, str]]:
        for name, value in sorted(os.environ.items()):
            self._file = Path(f"${name}")
            for preset, names in _URL_VARIABLES.items():
                if names.fullmatch(name) and (cleaned := self._url_list(preset, value)):
                    yield name, cleaned
            if name in PACKAGE_RULES:
                yield name, value

    def _url_list(self, preset: str, text: str) -> str:
        """It keeps what stands between and before them, as in `ours=URL`, `sparse+URL` and `URL,direct`."""

        def cleaned(match: re.Match[str]) -> str:
            if match[0] in ("direct", "off"):
                return match[0]
            address = re.sub(r"^[\w.-]+[=+]", "", match[0])
            return "".join(match[0].removesuffix(address) + url for url in self._urls(preset, address))

        return re.sub(r"[^\s,|]+" if preset == "go" else r"\S+", cleaned, text).strip(" ,|")

    def _npm(self) -> str:
        lines = []
        with self._opened(Path(os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc")) as text:
            settings = list(_npm_settings(text))
            for key, value in settings:
                if key.endswith("registry") and _NPM.fullmatch(key):
                    lines += [f"{key}={url}" for url in self._npm_registry(value)]
                elif _NPM.fullmatch(key.removesuffix("[]")) and not _REFERENCE.search(value):
                    lines.append(f"{key}={value}")
            lines += self._npm_logins(dict(settings))
        return "".join(f"{line}\n" for line in lines)

    def _npm_registry(self, value: str) -> list[str]:
        """A variable in it may hold a token, so npm is left to look for it inside."""
        names = _REFERENCE.findall(value.rpartition("@")[2])
        if missing := [name for name in names if name not in self._stand_ins]:
            self._note(f"has ${missing[0]} in a registry's address. To hand it in: -e {missing[0]}")
        return [value] if value.startswith("${") and "@" not in value else self._urls("npm", value)

    def _npm_logins(self, settings: dict[str, str]) -> Iterator[str]:
        for key, value in settings.items():
            place, _, kind = key.rpartition(":")
            login = f"{settings.get(f'{place}:username')}:"
            place = place or re.sub(r"^https?:(//)([^/]*@)?", r"\1", settings.get("registry", ""))
            if kind not in ("_authToken", "_auth", "_password") or not (place.startswith("//") and value):
                continue
            if kind == "_password":  # npm decodes this one, and a stand-in is no base64
                password = base64.b64decode(_with_variables(value) + "==")
                kind, value = "_auth", base64.b64encode(login.encode() + password).decode()
            plain = any(f"{url}/".startswith(f"http://{urlsplit(place).netloc}/") for url in self.urls["npm"])
            variable = self._token("npm", f"{'http' if plain else 'https'}:{place}", value)
            if variable in self._stand_ins and not _TOKEN_IN_PATH.search(place):
                yield f"{place}:{kind}=${{{variable}}}"

    def _pip(self) -> str:
        folders = [Path.home() / ".pip", config_home() / "pip"]
        if sys.platform == "darwin" and (own := Path.home() / "Library/Application Support/pip").is_dir():
            folders[1] = own
        paths = [folder / "pip.conf" for folder in folders]
        if (chosen := os.environ.get("PIP_CONFIG_FILE")) and os.path.exists(chosen):
            paths = [Path(chosen)]
        merged = configparser.RawConfigParser()
        for path in paths:
            with self._opened(path) as text:
                parser = configparser.RawConfigParser(strict=False)
                parser.read_file(io.StringIO(text, newline=None))
                for section in parser.sections():
                    given = {key.replace("_", "-").lstrip("-"): value for key, value in parser.items(section)}
                    if kept := self._python(given):
                        merged.read_dict({section: kept})
        merged.write(written := io.StringIO())
        return written.getvalue()

    def _uv(self) -> str:
        with self._opened(Path(os.environ.get("UV_CONFIG_FILE") or config_home() / "uv/uv.toml")) as text:
            return tomli_w.dumps(self._python(tomllib.loads(text)))
        return ""

    def _python(self, table: Mapping[str, object]) -> dict[str, object]:
        """uv has pip's names for what they share."""
        kept: dict[str, object] = {}
        for key, value in table.items():
            if not _PYTHON.fullmatch(key):
                continue
            if key == "pip":
                value = self._python(value) if isinstance(value, dict) else None
            elif key == "index":
                value = list(self._uv_indexes(value if isinstance(value, list) else []))
            elif key.endswith(("-url", "-links", "-mirror")) and isinstance(value, list):
                value = self._urls("pypi", " ".join(map(str, value)))
            elif key.endswith(("-url", "-links", "-mirror")):
                value = "\n".join(self._urls("pypi", str(value)))
            if value or value is False:
                kept[key] = value
        return kept

    def _uv_indexes(self, indexes: list[object]) -> Iterator[dict[str, object]]:
        for index in indexes:
            if isinstance(index, dict) and (urls := self._urls("pypi", str(index.get("url")))):
                yield {key: value for key, value in index.items() if key in _UV_INDEX} | {"url": urls[0]}

    def _urls(self, preset: str, text: str) -> list[str]:
        """Those of a setting, each with a stand-in for its login or with none."""
        found = []
        for word in (word.strip("\"'") for word in re.sub(r"\s[#;].*", "", text).split()):
            if not (
                match := re.fullmatch(
                    r"(https?://)(?:(.*)@(?=[^/@]+(?:/|$)))??([^/@]+(?:/[^?#]*)?)(\?.*)?", word
                )
            ):
                self._note("names a registry that is no web address, and that stays outside")
                continue
            scheme, login, place, query = match.groups()
            clean = redact.from_text(_TOKEN_IN_PATH.sub(redact.MARK, place))
            if query or clean != place:
                self._note(f"has a token in an address at {place.partition('/')[0]}, which stays outside")
            self.urls[preset].append(url := scheme + clean)
            if login:
                user, _, password = login.partition(":")
                stand_in = self._stand_ins.get(self._token(preset, url, unquote(password or user)))
                url = f"{scheme}{f'{user}:' if password else ''}{stand_in}@{clean}" if stand_in else url
            found.append(url)
        return found

    def _token(self, preset: str, url: str, value: str) -> str:
        """Note a token, and return the name of its variable."""
        try:
            parts = urlsplit(url)
            port = parts.port or (80 if parts.scheme == "http" else 443)
            host = str(replace(Rule.of_url(url), port=None if port == 443 else port))
        except ValueError:  # its own tool has words for that
            return ""
        if reference := _REFERENCE.fullmatch(value):
            token = Token(reference[1], host, self._file, None)
        else:
            name = base = re.sub(r"[^A-Z0-9]", "_", f"{preset}_token_{host}".upper())
            for number in range(2, len(self.tokens) + 2):
                if name in self.tokens and self.tokens[name].value != value:
                    name = f"{base}_{number}"
            token = Token(name, host, self._file, value)
        return self.tokens.setdefault(token.variable, token).variable

    @contextmanager
    def _opened(self, path: Path) -> Iterator[str]:
        """A parser's own message may quote a token, so only the line's number is passed on."""
        self._file = path = path.absolute()
        try:
            yield (self._bundle.read(path) or b"").decode("utf-8-sig", "replace")
        except (ValueError, configparser.Error) as error:
            line = re.search(r"line:? +(\d+)", str(error))
            self._bundle.leave_out(path, f"{f'line {line[1]}' if line else 'a value in it'} is not valid")
        else:
            return

    def _note(self, text: str) -> None:
        self._bundle.notes.append(f"{short(self._file)} {text}.")


def _npm_settings(text: str) -> Iterator[tuple[str, str]]:
    """As npm reads its ini: a bare key is true, ; and # start a comment, and sections hold no settings."""
    if "\0" in text:
        raise ValueError("not UTF-8")
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            return
        key, equals, value = (part.strip() for part in line.partition("="))
        if quoted := re.match(r"""(["'])(.*)\1\s*([;#].*)?$""", value):
            value = quoted[2]
        else:
            value = re.sub(r"\\([;#])", r"\1", re.split(r"(?<!\\)[;#]", value)[0].strip())
        if key and not key.startswith((";", "#")):
            yield key.strip("\"'"), value if equals else "true"


def _with_variables(value: str) -> str:
    return _REFERENCE.sub(lambda match: os.environ.get(match[1], ""), value)
