"""Give many instances the same settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError

from keywatch.refusals import Refusal
from scans.fleet import registration
from scans.models import Instance


def edit(user: User, instances: Iterable[Instance], changes: Mapping[str, Any]) -> int:
    """Every instance is checked before any is changed. Workers test the connections afterwards."""
    forms = []
    for instance in instances:
        name = str(instance)
        try:
            forms.append(registration.form_for(user, changes, instance, tests_connection=False))
            if not forms[-1].is_valid():
                raise Refusal(" ".join(registration.problems(forms[-1])))
        except Refusal as refusal:
            raise type(refusal)(f"Nothing was changed. {name}: {refusal}") from None
        except ValidationError as error:
            raise Refusal(f"Nothing was changed. {name}: {' '.join(error.messages)}") from None
    for form in forms:
        registration.save(user, form)
    return len(forms)
