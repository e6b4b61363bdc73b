"""Generating a testbed's secrets: a certificate authority, one certificate from it, and a token.

The authority's key is never saved, so nobody can sign a second certificate with it.
"""

import datetime
import os
import secrets
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from splitcore.errors import SplitbedError
from splitcore.wire.tls import AUTHORITY, CERTIFICATE, KEY, NAME

TOKEN = "token"


def write_secrets(folder: Path, days: int) -> None:
    files = _certificates(days) | {TOKEN: secrets.token_urlsafe(32).encode()}
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise SplitbedError(
            f"{folder / taken[0]} exists, and is never overwritten; name a new folder"
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        with open(folder / name, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
            file.write(content)


def _certificates(days: int) -> dict[str, bytes]:
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = _name(f"{NAME} authority {secrets.token_hex(4)}")
    now = datetime.datetime.now(datetime.UTC)
    template = (
        x509.CertificateBuilder()
        .issuer_name(issuer)
        .not_valid_before(now - datetime.timedelta(days=1))  # machines' clocks differ
        .not_valid_after(now + datetime.timedelta(days=days))
    )
    authority = (
        template.subject_name(issuer)
        .public_key(authority_key.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    )
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    member = (
        template.subject_name(_name(NAME))
        .public_key(key.public_key())
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    )
    return {
        name: unsigned.serial_number(x509.random_serial_number())
        .sign(authority_key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
        for name, unsigned in ((AUTHORITY, authority), (CERTIFICATE, member))
    } | {KEY: key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())}


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])
