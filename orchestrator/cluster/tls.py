"""A driver's own certificates, and a way to send them through a channel that others can read.

`cryptography` is imported where it is used: a run on one machine needs none of this, and an SSH host lacks it.
"""

import base64
import hashlib
import ipaddress
import json
from datetime import UTC, datetime
from typing import Any

# The certificates are trusted only while their driver lives. They never expire, so no host's clock need be right.
_VALID = datetime(1970, 1, 2, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class Authority:
    """A certificate authority whose key never leaves the hub's memory."""

    def __init__(self) -> None:
        from cryptography import x509

        self._key = _new_key()
        self._certificate = self._sign("gridsoak", self._key, x509.BasicConstraints(ca=True, path_length=0))

    def issue(self, address: str) -> dict[str, str]:
        """Return the TLS files for one machine, each under the name of Ray's variable for it."""
        from cryptography import x509
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        names: list[x509.GeneralName] = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        names += [x509.IPAddress(ipaddress.ip_address(address))]
        own = self._sign("gridsoak node", key := _new_key(), x509.SubjectAlternativeName(names))
        return {
            "RAY_TLS_CA_CERT": self._certificate.public_bytes(Encoding.PEM).decode(),
            "RAY_TLS_SERVER_CERT": own.public_bytes(Encoding.PEM).decode(),
            "RAY_TLS_SERVER_KEY": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        }

    def _sign(self, name: str, key: Any, extension: Any) -> Any:
        from cryptography import x509
        from cryptography.hazmat.primitives.hashes import SHA256

        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("gridsoak", name))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *_VALID)
        return builder.add_extension(extension, critical=False).sign(self._key, SHA256())


def _new_key() -> Any:
    from cryptography.hazmat.primitives.asymmetric import ec

    return ec.generate_private_key(ec.SECP256R1())


class Opener:
    """One side of a key exchange.

    It protects against someone who listens, but not someone who can alter the traffic.
    """

    def __init__(self) -> None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        self._private = X25519PrivateKey.generate()
        self.key = self._private.public_key().public_bytes_raw().hex()

    def cipher(self, their_key: str) -> Any:
        from cryptography.fernet import Fernet
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

        shared = self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(their_key)))
        return Fernet(base64.urlsafe_b64encode(hashlib.sha256(shared).digest()))

    def open(self, sealed: dict[str, str]) -> Any:
        return json.loads(self.cipher(sealed["key"]).decrypt(sealed["text"]))


def seal(secrets: object, their_key: str) -> dict[str, str]:
    ours = Opener()
    return {"key": ours.key, "text": ours.cipher(their_key).encrypt(json.dumps(secrets).encode()).decode()}
