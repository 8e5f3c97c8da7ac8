"""The certificates of a connection. The broker's is always verified, and so is its name."""

import ssl
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NoReturn

from fednode.errors import UsageError


@dataclass(frozen=True)
class Tls:
    ca: Path | None = None
    """None: the system's authorities."""
    cert: Path | None = None
    key: Path | None = None
    """None: it is in the certificate's file."""

    def context(self) -> ssl.SSLContext:
        return _context(self)


@lru_cache(maxsize=8)  # All the nodes of a process share one.
def _context(tls: Tls) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:
        raise UsageError(f"the key in {tls.key or tls.cert} needs a passphrase; remove it with: openssl pkey")

    if tls.key and not tls.cert:
        raise UsageError("--key needs --cert, the certificate that it belongs to")
    try:
        context = ssl.create_default_context(cafile=tls.ca)
    except OSError as error:
        raise UsageError(f"cannot read an authority's certificate from {tls.ca}: {_reason(error)}") from None
    if tls.cert:
        try:
            context.load_cert_chain(tls.cert, tls.key, refuse_passphrase)
        except OSError as error:
            files = f"{tls.cert} and {tls.key}" if tls.key else f"{tls.cert} (a key in another file needs --key)"
            raise UsageError(f"cannot read a certificate and its key from {files}: {_reason(error)}") from None
    return context


def _reason(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    return "the key is another certificate's" if error.reason == "KEY_VALUES_MISMATCH" else "not found in PEM format"
