"""Recognise secrets, by their names and by their values. What enters every sandbox must have none."""

import re

MARK = "LEFT_OUT_BY_AIBOX"
Span = tuple[int, int]

_NAME = re.compile(
    r"token(?!s)|secret|passw|credential|authorization|cookie|api[-_]?key|(^|[-_])(key|pat|pass|pwd)$|auth$",
    re.I,
)
_WORD = r"(?:token|secret|password|passwd|api[-_]?key|access[-_]?key|_pat)"
_RANDOM = r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]"  # a run of both letters and digits starts here
_JWT = r"(eyJ(?<!\weyJ)[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\s\w+/=]|\\n){64,})"
_WEBHOOK = r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{30,})"
_PREFIXES = (
    *("gh[pousr]_", "github_pat_", "glpat-", "npm_", "pypi-", "xox[abeprs]-", "xapp-", "sk_live_"),
    *("rk_live_", "lin_api_", "ntn_", "sbp_", "figd_", "tvly-"),
)
# In each pattern the last group is the secret. The first list is safe to use on code and prose.
_ANYWHERE = [
    rf"\b((?:{'|'.join(_PREFIXES)}|sk-|hf_|AIza|ATATT)(?=[\w-]*\d)(?=[\w-]*[a-zA-Z\d]{{16}})[\w-]{{20,}})",
    r"\b((?:AKIA|ASIA)(?!\w*EXAMPLE)[A-Z\d]{16})\b",
    _JWT,
    _PRIVATE_KEY,
    r"://[^\s/:@]{0,99}:([^\s/@$<{%*][^\s/@{]{0,199})@[\w\[]",
    _WEBHOOK,
    r"(?=[TSPABtspa_b])"  # more than twice as quick with this, and plugins have megabytes
    rf"(?i:{_WORD}[\"']?(?:=|\s*[:=]\s*[\"'])|Bearer )"
    rf"((?=[\w+/.=-]{{16}})[\w+/-]{{0,20}}?{_RANDOM}{{12}}[\w+/.=-]*)(?![\w(])",
    # A line that only assigns a literal. A guard's pattern, such as `grep API_KEY=sk-`, is no such line.
    r"(?m)^[ \t]*(?:export +)?[A-Z_]*(?:PASSWORD|PASSWD|_PASS|(?:TOKEN|SECRET|_KEY|_PAT)(?==\S*\d))=[\"']?"
    r"((?!\d+\b)\w[\w.+/=@!%^-]{5,})[\"']?[ \t\r]*$",
    r"\bcurl\b[^\n|;]{0,200}? (?:-u|--user)[ =][\"']?[^\s:\"']+:([^\s\"'$<{*][^\s\"']*)",
]
_IN_COMMANDS = [
    rf"(?i:(?:{_WORD}|[?&-]key)=|(?<!\S)--[\w-]*(?:{_WORD}|key) |Bearer |Basic (?=\S{{16}})|api-key: ?)[\"']?"
    r"([^\s\"'$&{<~/*-][^\s\"'&]{3,})",
]
# A shell's variables, where a short or wordy value is a secret too. Options such as `sort --key=2` are not.
_IN_SHELL = [
    rf"(?:(?i:{_WORD})|_KEY|_PASS)=[\"']([^\s\"'`$~/][^\"'`\n]{{5,}})[\"']",
    rf"(?:(?i:{_WORD})|_KEY|_PASS)=([\w+=@!%^-][\w.+/=@!%^*-]{{5,}}+)(?![(\[])",
    rf"\b(?:set +-\w+|setenv) +\w*(?:(?i:{_WORD})|_KEY) +[\"']?([\w+=@!%^-][\w.+/=@!%^*-]{{5,}})",
    r"(?i:authorization: *(?:bearer|basic|token)|private-token:|x-api-key:) +([\w.+/=~-]{8,})",
]
# A member of JSON, YAML or TOML.
_MEMBER = rf"""(?im){_WORD}["']? *[:=] *["']?((?!\d+\b)\w[^\s"',]{{5,}})(?=["']|\r?$)"""
# For compiled and bundled code, where names and base64 look like anything. Each starts with a literal, which
# is many times as quick. A short prefix must start a word, while a database joins its fields with no gap.
_BODY, _STARTS = r"[\w-]{20,250}+(?![\w+/-])", r"{0}(?<![\w+/-]{0})".format
_ISSUED = [
    *(f"({prefix}{_BODY})" for prefix in (*_PREFIXES, *map(_STARTS, ("sk-", "hf_", "ATATT")))),
    *(rf"({_STARTS(prefix)}(?!\w*EXAMPLE)(?!\w*AAA)[A-Z2-7]{{16}})(?![\w+/])" for prefix in ("AKIA", "ASIA")),
]
_MAY_BE_PUBLIC = [rf"({_STARTS('AIza')}[\w-]{{35}})(?![\w+/-])", _JWT]  # libraries ship these, and need them
_SHAPES = {
    "library": _ISSUED,
    "binary": [*_ISSUED, *_MAY_BE_PUBLIC],
    "bundle": [*_ISSUED, *_MAY_BE_PUBLIC, _PRIVATE_KEY, _WEBHOOK],
    "text": _ANYWHERE,
    "data": [*_ANYWHERE, _MEMBER],
}
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$", re.I)
_OPAQUE = re.compile(rf"(?<![a-zA-Z\d]){_RANDOM}{{24}}")
_HOLDS_NOTHING = re.compile(
    r"(\w+ )?(\$\w+|\$\{\w+\}|\{env:\w+\})|[A-Z_]+_(KEY|TOKEN)|\d{0,6}|true|false"
    r"|ollama|lm-?studio|dummy|none"  # local models take any key, but agents want one
)


def from_text(text: str) -> str:
    return _without(_ANYWHERE, text)


def from_setting(text: str) -> str:
    return _without(_ANYWHERE + _IN_COMMANDS, text)


def from_script(text: str) -> str:
    return _without(_ANYWHERE + _IN_SHELL, text)


def from_data(text: str) -> str:
    return _without([*_ANYWHERE, _MEMBER], text)


def find(data: bytes, kind: str) -> list[Span]:
    """Where the secrets are, in a file of a kind in `_SHAPES`. Nothing is decoded or copied."""
    return sorted(
        found.span(1)
        for pattern in _SHAPES[kind]
        for found in re.finditer(pattern.encode(), data)
        if pattern not in _ISSUED or _looks_drawn(found[1])
    )


def cut(data: bytes, spans: list[Span]) -> bytes:
    """A binary keeps its offsets, since no secret that is found there is shorter than the mark."""
    pieces: list[bytes] = []
    done = 0
    for start, end in spans:
        if end > done:
            pieces += data[done:start], MARK.encode().ljust(end - max(start, done), b"_")
            done = end
    return b"".join([*pieces, data[done:]]) if pieces else data


def _looks_drawn(token: bytes) -> bool:
    """At random, so that it often changes between digits, capitals and small letters. Words do not."""
    runs = re.findall(rb"[a-z]+|[A-Z]+|\d+", longest := max(re.split(rb"[-_]", token), key=len))
    is_mixed = len(longest) >= 16 and len(runs) * 4 > len(longest) and any(map(bytes.isdigit, runs))
    return is_mixed or token.startswith((b"AKIA", b"ASIA"))


def is_opaque(value: str) -> bool:
    """Whether it has a part that looks random, as a key in a URL does."""
    return not value.startswith(("/", "~", "arn:")) and bool(_OPAQUE.search(value))


def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(name))


def is_secret_variable(name: str, value: str) -> bool:
    """For an entry of a table of variables or headers."""
    if _HOLDS_NOTHING.fullmatch(value):
        return False
    if _UUID.search(value) and "/" not in value and not name.lower().endswith("id"):
        return True
    return is_secret_name(name) or from_setting(value) != value or is_opaque(value)


def is_secret_setting(name: str, value: str) -> bool:
    return bool(re.search(f"{_WORD}$", name, re.I)) and not _HOLDS_NOTHING.fullmatch(value)


def _without(patterns: list[str], text: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, _marked, text)
    return text


def _marked(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start(1)] + MARK + found.string[found.end(1) : found.end()]
