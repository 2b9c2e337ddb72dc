"""The installation's certificate authority, and the TLS settings of both of the gateway's sides."""

import ssl
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from socket import MSG_PEEK, socket
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from aibox.core.files import write_whole

HANDSHAKE = b"\x16"  # the first byte that a TLS client sends
NOT_READY = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
_RECORD_HEAD = 5  # its last two bytes are the length of the rest
# A greeting's whole ALPN extension, as gRPC's libraries send it.
_ONLY_HTTP2 = (b"\0\x10\0\x05\0\x03\x02h2", b"\0\x10\0\x0e\0\x0c\x08grpc-exp\x02h2")
_PEM = serialization.Encoding.PEM


class Authority:
    """Only sandboxes trust it. Its file, which has the key, is made on first use."""

    def __init__(self, file: Path) -> None:
        self._folder = file.parent
        try:
            self._load(file.read_bytes())
        except (FileNotFoundError, ValueError):
            write_whole(file, made := _new_authority(), 0o600)
            self._load(made)
        self.certificate = self._certificate.public_bytes(_PEM)
        self._issued = lru_cache(256)(self._issue)

    def serving(self, host: str) -> ssl.SSLContext:
        return self._issued(host, date.today())

    def _load(self, pem: bytes) -> None:
        key = serialization.load_pem_private_key(pem, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key, self._certificate = key, x509.load_pem_x509_certificate(pem)

    def _issue(self, host: str, _: date) -> ssl.SSLContext:
        name: x509.GeneralName = x509.DNSName(host)
        with suppress(ValueError):
            name = x509.IPAddress(ip_address(host))
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _draft(_name(host[:64]), self._certificate.subject, key, days=30)
            .add_extension(x509.SubjectAlternativeName([name]), False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with NamedTemporaryFile(dir=self._folder, buffering=0) as file:  # ssl reads keys from files alone
            file.write(_pem(key, certificate))
            context.load_cert_chain(file.name)
        return context


@lru_cache(16)
def trusting(certificates: tuple[str, ...]) -> ssl.SSLContext:
    """For the way out: the system's authorities, and these."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many companies' authorities fail that
    context.set_alpn_protocols(["http/1.1"])
    if certificates:
        context.load_verify_locations(cadata="".join(certificates))
    return context


def server_name(client: socket) -> str | None:
    """The host that a TLS client asks for. Its greeting stays unread."""
    names: list[str | None] = [None]

    def note(_: object, name: str | None, __: object) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_ACCESS_DENIED

    greeting, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    greeting.write(_greeting(client))
    context.sni_callback = note
    with suppress(ssl.SSLError):
        context.wrap_bio(greeting, ssl.MemoryBIO(), server_side=True).do_handshake()
    return names[-1]


def wants_only_http2(client: socket) -> bool:
    """Which the gateway does not speak. Its greeting stays unread."""
    greeting = _greeting(client)
    return any(offer in greeting for offer in _ONLY_HTTP2)


def _greeting(client: socket) -> bytes:
    return _peek(client, _RECORD_HEAD + int.from_bytes(_peek(client, _RECORD_HEAD)[-2:]))


def _peek(client: socket, size: int) -> bytes:
    """On a Unix socket a peek does not wait for more, whatever its flags."""
    for _ in range(1000):
        if len(data := client.recv(size, MSG_PEEK)) == size:
            break
        time.sleep(0.005)
    return data


def _new_authority() -> bytes:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("aibox gateway")
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # it only signs
    certificate = (
        _draft(name, name, key, days=20 * 365)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        .add_extension(usage, True)
        .sign(key, hashes.SHA256())
    )
    return _pem(key, certificate)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=2)  # a virtual machine's clock can lag
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number()
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    return builder.not_valid_before(start).not_valid_after(start + timedelta(days))


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(_PEM)
