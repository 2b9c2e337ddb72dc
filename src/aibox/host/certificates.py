"""Read the certificates of the extra authorities that the user trusts."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from aibox.core.errors import AiboxError
from aibox.core.variables import CA_FILES

MAX_BYTES = 5 * 10**6
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_HINT = "Nothing was run. Give `ca_certs` files with certificates, in PEM or DER form."


def paths(settings: Iterable[str]) -> list[str]:
    return [os.path.expanduser(path) for path in settings]


def read(settings: Iterable[str]) -> tuple[str, ...]:
    """Each certificate as PEM. All else in a file, such as a private key, stays behind."""
    return tuple(dict.fromkeys(text for path in paths(settings) for text in _certificates(path)))


def _certificates(path: str) -> list[str]:
    import ssl

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(MAX_BYTES + 1) or b""
    except OSError as error:
        raise AiboxError(f"ca_certs: cannot read {path}: {error.strerror}", _HINT) from error
    if len(data) > MAX_BYTES:
        raise AiboxError(f"ca_certs: {path} is larger than {MAX_BYTES // 10**6} MB", _HINT)
    try:
        text = data.replace(b"\0", b"").decode("ascii", "ignore")  # which also reads UTF-16
        found = [ssl.PEM_cert_to_DER_cert(block) for block in _PEM.findall(text)] or [data]
        checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for certificate in found:
            checker.load_verify_locations(cadata=certificate)
    except (ValueError, ssl.SSLError) as error:
        raise AiboxError(f"ca_certs: {path} is not a certificate, or holds a damaged one", _HINT) from error
    return [ssl.DER_cert_to_PEM_cert(certificate) for certificate in found]


def named_by_variables() -> dict[str, str]:
    """The files of more authorities that this machine's programs trust, by the variable that says so."""
    return {name: path for name in CA_FILES if os.path.isfile(path := os.environ.get(name, ""))}


def pem_of(path: str) -> bytes:
    """A file's certificates as they stand, and nothing else of it."""
    with suppress(OSError), open(path, "rb") as file:
        return "\n".join([*_PEM.findall(file.read(MAX_BYTES).decode("ascii", "ignore")), ""]).encode()
    return b""
