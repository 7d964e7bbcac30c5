"""Every place that holds encrypted data.

A model names its encrypted columns in `sealed_fields`, each with its purpose. Any other place is a `Store`
named in the setting KEYWATCH_SEALED_STORES.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from django.apps import apps
from django.conf import settings
from django.db.models import Model, QuerySet
from django.utils.module_loading import import_string

from keywatch.keyring import CannotDecrypt, key_id_of


class Store(Protocol):
    @property
    def name(self) -> str: ...

    def uses(self) -> Counter[str]:
        """How many items each key has sealed."""

    def reseal(self, key_id: str) -> Iterator[str]:
        """Bring every item under the key that seals now. Yields a sentence for each one that has to stay as it is."""


@dataclass
class Column:
    model: type[Model]
    field: str
    purpose: bytes

    @property
    def name(self) -> str:
        return str(self.model._meta.verbose_name_plural)

    def uses(self) -> Counter[str]:
        return Counter(key_id_of(bytes(sealed)) for sealed in self._rows().values_list(self.field, flat=True))

    def reseal(self, key_id: str) -> Iterator[str]:
        keyring = settings.KEYWATCH_KEYRING
        for pk, stored in list(self._rows().values_list("pk", self.field)):
            if key_id_of(sealed := bytes(stored)) != key_id:
                try:
                    resealed = keyring.seal(keyring.open(sealed, self.purpose), self.purpose)
                except CannotDecrypt as error:
                    yield f"Left {self.model._meta.verbose_name} {pk} as it is. {error}"
                else:
                    # A secret that someone has changed meanwhile stays changed.
                    self._rows().filter(pk=pk, **{self.field: sealed}).update(**{self.field: resealed})

    def _rows(self) -> QuerySet:
        return self.model._base_manager.exclude(**{self.field: b""})


def every_store() -> list[Store]:
    columns = [
        Column(model, *field) for model in apps.get_models() for field in getattr(model, "sealed_fields", {}).items()
    ]
    return [*columns, *(import_string(path)() for path in settings.KEYWATCH_SEALED_STORES)]
