"""Authenticated encryption for passwords and backups.

Sealed data, format 1: the version byte, an 8-byte key ID, a 12-byte nonce, then AES-256-GCM ciphertext.
"""

import hashlib
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FORMAT = b"\x01"


class CannotDecrypt(Exception):
    pass


class Keyring:
    """The first secret seals; every secret opens what it sealed."""

    def __init__(self, secrets: Sequence[str]) -> None:
        keys = [hashlib.sha256(secret.encode()).digest() for secret in secrets]
        self._ciphers = {hashlib.sha256(key).digest()[:8]: AESGCM(key) for key in keys}
        self._current = next(iter(self._ciphers))

    @property
    def key_id(self) -> str:
        return self._current.hex()

    def seal(self, plain: bytes, purpose: bytes) -> bytes:
        """`purpose` must be given again to open it, so sealed data cannot be passed off as other data."""
        nonce = os.urandom(12)
        return FORMAT + self._current + nonce + self._ciphers[self._current].encrypt(nonce, plain, purpose)

    def open(self, sealed: bytes, purpose: bytes) -> bytes:
        if sealed[:1] != FORMAT or len(sealed) < 37:
            raise CannotDecrypt("The encrypted data is damaged, or was written by a newer Keywatch.")
        key_id, nonce, ciphertext = sealed[1:9], sealed[9:21], sealed[21:]
        if key_id not in self._ciphers:
            raise CannotDecrypt(
                f"This was encrypted with key {key_id.hex()}, which Keywatch does not have. "
                "Restore the encryption-keys file or KEYWATCH_ENCRYPTION_KEYS."
            )
        try:
            return self._ciphers[key_id].decrypt(nonce, ciphertext, purpose)
        except InvalidTag:
            raise CannotDecrypt("The encrypted data is damaged.") from None
