"""What every process that uses the database does first."""

import sys

from django.core.management import CommandError

from keywatch import schema
from keywatch.access import first_admin
from keywatch.deployment import agreement
from keywatch.encryption import keys
from keywatch.keyring import CannotDecrypt


def prepare(*, new_secret_key: bool = False) -> None:
    """A host whose secrets differ from the others' does not start. A lone one does, so that its pages can say more."""
    schema.migrate()
    problems = []
    with schema.taking_turns():
        try:
            keys.establish()
        except CannotDecrypt as error:
            problems.append(str(error))
        if agreement.is_shared() and not problems:
            agreement.record_secret_key(replace=new_secret_key)
    if agreement.is_shared() and agreement.secret_key_differs():
        problems.append(f"{agreement.DIFFERS} {agreement.FIX}")
    if problems and agreement.is_shared():
        raise CommandError("\n".join(problems))
    for problem in problems:
        print(problem, file=sys.stderr)


def invitation(url: str) -> str:
    return f"Create the first admin at {url}{first_admin.link()}\n" if first_admin.is_needed() else ""
