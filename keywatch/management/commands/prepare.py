from typing import Any

from django.core.management import BaseCommand

from keywatch.access import first_admin
from keywatch.schema import migrate


class Command(BaseCommand):
    help = "Bring the database up to date, and print the link for the first admin if there is none."
    requires_system_checks = []

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("--url", default="", help="the address at which the pages are served")

    def handle(self, *args: Any, **options: Any) -> None:
        migrate()
        if first_admin.is_needed():
            self.stdout.write(f"Create the first admin at {options['url']}{first_admin.link()}")
