"""A client class for django-redis.

"OPTIONS": {"CLIENT_CLASS": "keywatch_client.django.Client", "KEYWATCH": Keywatch(url, token)}
"""

from typing import Any
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured
from django_redis.client import DefaultClient

from keywatch_client.attaching import Keywatch

# Django makes a cache client for each thread or request. They all share these, and so one poll for rules.
_attached: WeakKeyDictionary[Keywatch, dict[str, Any]] = WeakKeyDictionary()


class Client(DefaultClient):  # type: ignore[misc]
    def connect(self, index: int = 0) -> Any:
        keywatch = self._options.get("KEYWATCH")
        if not isinstance(keywatch, Keywatch):
            raise ImproperlyConfigured(
                'Add "KEYWATCH": keywatch_client.Keywatch(url, token) to the OPTIONS of the cache.'
            )
        clients, location = _attached.setdefault(keywatch, {}), self._server[index]
        if location not in clients:
            clients.setdefault(location, keywatch.attach(super().connect(index)))
        return clients[location]
