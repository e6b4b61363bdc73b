"""Mutual TLS for connections, and the rule for where a connection may be unencrypted.

With SPLITBED_TLS set, every connection uses TLS and both ends present a certificate. Workers'
addresses are not known in advance, so the name verified is NAME and not the host's. A certificate
thus proves membership of the testbed, whose authority signs no other certificate.
"""

import ipaddress
import os
import ssl
from pathlib import Path
from typing import Any

import grpc

from splitcore.errors import SplitbedError

TLS_VARIABLE = "SPLITBED_TLS"
PRIVATE_VARIABLE = "SPLITBED_PRIVATE_NETWORK"
NAME = "splitbed"
AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"

_CAUSES_BY_GRPC_MESSAGE = {
    "certificate has expired": "its certificate has expired",
    "certificate is not yet valid": "its certificate is not valid yet; check this machine's clock",
    "CERTIFICATE_VERIFY_FAILED": f"its certificate is not from the {AUTHORITY} in {TLS_VARIABLE}",
    "Verification Check failed": f"its certificate is not for the name {NAME}",
    "WRONG_VERSION_NUMBER": f"it does not use TLS, but {TLS_VARIABLE} is set here",
    "Socket closed": f"it hangs up; check that both ends have the same {TLS_VARIABLE}",
    "reset by peer": f"it hangs up; check that both ends have the same {TLS_VARIABLE}",
}


def is_loopback(host: str) -> bool:
    """Decided without DNS, since any name but "localhost" may later resolve to another address."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def check(host: str) -> None:
    """Refuse to listen on this host, or to call it, if a token would cross a network in clear."""
    if not (_read_tls_files() or is_loopback(host) or os.environ.get(PRIVATE_VARIABLE) == "1"):
        raise SplitbedError(
            f"{host or '0.0.0.0'} is beyond loopback, which needs TLS: set {TLS_VARIABLE} to a "
            f"folder made by `splitbed certificates DIR`, or {PRIVATE_VARIABLE}=1 if only this "
            "testbed can reach that network"
        )


def channel(host: str, port: int, options: dict[str, Any]) -> grpc.aio.Channel:
    check(host)
    if not (tls := _read_tls_files()):
        return grpc.aio.insecure_channel(f"{host}:{port}", list(options.items()))
    credentials = grpc.ssl_channel_credentials(tls[AUTHORITY], tls[KEY], tls[CERTIFICATE])
    named = options | {"grpc.ssl_target_name_override": NAME}
    return grpc.aio.secure_channel(f"{host}:{port}", credentials, list(named.items()))


def bind(server: grpc.aio.Server, host: str, port: int) -> int:
    check(host)
    try:
        if not (tls := _read_tls_files()):
            return server.add_insecure_port(f"{host}:{port}")
        credentials = grpc.ssl_server_credentials(
            [(tls[KEY], tls[CERTIFICATE])], tls[AUTHORITY], require_client_auth=True
        )
        return server.add_secure_port(f"{host}:{port}", credentials)
    except RuntimeError:
        raise SplitbedError(
            f"cannot listen on {host}:{port}: the port is busy, or the host is not this machine; "
            "choose another with --listen"
        ) from None


def diagnosis(details: str) -> str:
    """The TLS problem that gRPC's error details point to, or "" if there is none."""
    return next(
        (cause for symptom, cause in _CAUSES_BY_GRPC_MESSAGE.items() if symptom in details), ""
    )


def _read_tls_files() -> dict[str, bytes]:
    """The files' contents by name, or {} without TLS.

    They are checked here, because gRPC would report a damaged file as an unusable port.
    """
    if not (named := os.environ.get(TLS_VARIABLE)):
        return {}
    folder = Path(named).expanduser()
    try:
        files = {name: (folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)}
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trial.load_verify_locations(folder / AUTHORITY)
        trial.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
    except ssl.SSLError:
        problem = f"the files in {folder} are damaged, or do not belong together"
    except OSError as error:
        problem = f"cannot read {error.filename} ({error.strerror})"
    else:
        return files
    raise SplitbedError(f"{TLS_VARIABLE}: {problem}; `splitbed certificates DIR` makes new ones")
