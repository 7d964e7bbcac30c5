"""Authenticated encryption for passwords and backups.

Sealed data, format 1: the version byte, an 8-byte key ID, a 12-byte nonce, then AES-256-GCM ciphertext.
"""

import hashlib
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FORMAT = b"\x01"
KEY_ID = slice(1, 9)


class CannotDecrypt(Exception):
    pass


def key_id_of(sealed: bytes) -> str:
    return sealed[KEY_ID].hex()


def lacking(key_id: str) -> CannotDecrypt:
    return CannotDecrypt(
        f"This needs the encryption key {key_id}, which Keywatch does not have. "
        "Restore the encryption-keys file or KEYWATCH_ENCRYPTION_KEYS."
    )


class Keyring:
    """The first secret seals; every secret opens what it sealed."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets

    def secrets(self) -> Sequence[str]:
        return self._secrets

    @property
    def key_ids(self) -> list[str]:
        return list(self._ciphers())

    @property
    def key_id(self) -> str:
        """Of the key that seals."""
        return self.key_ids[0]

    def seal(self, plain: bytes, purpose: bytes) -> bytes:
        """`purpose` must be given again to open it, so sealed data cannot be passed off as other data."""
        key_id, nonce = self.key_id, os.urandom(12)
        return FORMAT + bytes.fromhex(key_id) + nonce + self._cipher(key_id).encrypt(nonce, plain, purpose)

    def open(self, sealed: bytes, purpose: bytes) -> bytes:
        if sealed[:1] != FORMAT or len(sealed) < 37:
            raise CannotDecrypt("The encrypted data is damaged, or was written by a newer Keywatch.")
        try:
            return self._cipher(key_id_of(sealed)).decrypt(sealed[9:21], sealed[21:], purpose)
        except InvalidTag:
            raise CannotDecrypt("The encrypted data is damaged.") from None

    def _cipher(self, key_id: str) -> AESGCM:
        if cipher := self._ciphers().get(key_id):
            return cipher
        raise lacking(key_id)

    def _ciphers(self) -> dict[str, AESGCM]:
        keys = [hashlib.sha256(secret.encode()).digest() for secret in self.secrets()]
        return {hashlib.sha256(key).digest()[:8].hex(): AESGCM(key) for key in keys}
