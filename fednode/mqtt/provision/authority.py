"""A certificate authority, with its key and certificate in one PEM text."""

import ipaddress
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFE = timedelta(days=3653)
DAWN = datetime(2000, 1, 1, tzinfo=UTC)
"""Certificates count from here, as a Raspberry Pi has no clock until it finds the network."""
_PEM = serialization.Encoding.PEM


def new_serial() -> str:
    return secrets.token_hex(8)


class Authority:
    def __init__(self, pem: str) -> None:
        key = serialization.load_pem_private_key(pem.encode(), None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("its key is not on an elliptic curve")
        self.pem, self._key, self._certificate = pem, key, x509.load_pem_x509_certificate(pem.encode())

    @classmethod
    def create(cls) -> Self:
        key, serial = ec.generate_private_key(ec.SECP256R1()), new_serial()
        name = _name(f"fednode authority {serial}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # Certificates and CRLs.
        draft = (
            _draft(name, name, key, serial, datetime.now(UTC) + LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )
        return cls(_joined(key, draft.sign(key, hashes.SHA256())))

    @property
    def certificate(self) -> str:
        return self._certificate.public_bytes(_PEM).decode()

    def issue(self, user: str, serial: str, hosts: Sequence[str] = ()) -> str:
        """A new key and its certificate: a broker's with `hosts`, and otherwise one that can only be a client's."""
        key, own = ec.generate_private_key(ec.SECP256R1()), self._certificate
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = (
            _draft(_name(user), own.subject, key, serial, own.not_valid_after_utc)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(self._key_id(), critical=False)
        )
        if hosts:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        return _joined(key, draft.sign(self._key, hashes.SHA256()))

    def revocation_list(self, serials: Iterable[str]) -> str:
        revoked = [x509.RevokedCertificateBuilder(_number(serial), DAWN).build() for serial in serials]
        draft = x509.CertificateRevocationListBuilder(
            self._certificate.subject, DAWN, self._certificate.not_valid_after_utc, revoked_certificates=revoked
        ).add_extension(self._key_id(), critical=False)
        return draft.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()

    def _key_id(self) -> x509.AuthorityKeyIdentifier:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())


def _number(serial: str) -> int:
    return int(f"1{serial}", 16)  # It must not be 0.


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, serial: str, until: datetime
) -> x509.CertificateBuilder:
    public = key.public_key()
    draft = x509.CertificateBuilder(issuer, subject, public, _number(serial), DAWN, until)
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _joined(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + certificate.public_bytes(_PEM)).decode()
