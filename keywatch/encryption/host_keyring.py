"""The keys that the operator has given this process. The settings import this, so it imports no model."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from django.utils.module_loading import import_string

from keywatch import durable
from keywatch.keyring import CannotDecrypt, Keyring


class HostKeyring(Keyring):
    """Without `given` secrets it reads `file` on each use, so that a key can be added while Keywatch runs.

    The database says which key seals. A process that was given the wrong keys therefore encrypts nothing,
    where it would otherwise write a backup that no other process can read.
    """

    def __init__(self, given: Sequence[str], file: Path) -> None:
        super().__init__([secret.strip() for secret in given if secret.strip()])
        self.file = None if self._secrets else file

    def secrets(self) -> Sequence[str]:
        try:
            return self.file.read_text().split() if self.file else self._secrets
        except FileNotFoundError:
            return []
        except (OSError, UnicodeError):
            raise CannotDecrypt(f"The file of encryption keys, {self.file}, cannot be read.") from None

    @property
    def key_id(self) -> str:
        return str(import_string("keywatch.encryption.keys.establish")())

    def add_key(self, *, only_if_first: bool = False) -> None:
        """Put a new key at the top of the file, in one step."""
        if self.file is None:
            raise CannotDecrypt("The keys come from KEYWATCH_ENCRYPTION_KEYS. Put a new one first in that list.")
        try:
            # Processes that start together agree on one first key.
            with suppress(FileExistsError), durable.whole_file(self.file, overwrite=not only_if_first) as file:
                file.writelines(f"{secret}\n".encode() for secret in [secrets.token_urlsafe(48), *self.secrets()])
        except OSError as error:
            raise CannotDecrypt(f"No key can be written to {self.file}: {error.strerror}.") from None
