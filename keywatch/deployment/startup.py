"""What every process that uses the database does first."""

from django.core.management import CommandError

from keywatch.access import first_admin
from keywatch.deployment import agreement
from keywatch.schema import migrate


def prepare(*, new_secrets: bool = False) -> None:
    migrate()
    if sentences := agreement.join(new_secrets=new_secrets):
        raise CommandError("\n".join(sentences))


def invitation(url: str) -> str:
    return f"Create the first admin at {url}{first_admin.link()}\n" if first_admin.is_needed() else ""
