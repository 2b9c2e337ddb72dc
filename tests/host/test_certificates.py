import os
import ssl

import pytest

from aibox.core.errors import AiboxError
from aibox.host import certificates
from tests.network.outside import authority


def test_any_usual_form_gives_the_certificate_and_nothing_else(tmp_path):
    pem = authority(tmp_path)[0].read_text()
    forms = [
        ssl.PEM_cert_to_DER_cert(pem),
        f"\ufeffFirma Müller\n{pem}".replace("\n", "\r\n").encode(),
        pem.encode("utf-16"),
        (tmp_path / "company.key").read_bytes() + pem.encode() * 2,
    ]
    for data in forms:
        (tmp_path / "given").write_bytes(data)
        assert certificates.read([str(tmp_path / "given")]) == (pem,)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: None,
        lambda path: path.mkdir(),
        os.mkfifo,
        lambda path: path.write_text(""),
        lambda path: path.write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
        lambda path: path.write_bytes(bytes(certificates.MAX_BYTES + 1)),
    ],
)
def test_what_is_no_certificate_is_named(tmp_path, make):
    make(tmp_path / "given")
    with pytest.raises(AiboxError, match=r"ca_certs: .*given"):
        certificates.read([str(tmp_path / "given")])
