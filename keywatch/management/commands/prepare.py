from typing import Any

from django.core.management import BaseCommand

from keywatch.deployment import startup


class Command(BaseCommand):
    help = "Bring the database up to date, and print the link for the first admin if there is none."
    requires_system_checks = []

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("--url", default="", help="the address at which the pages are served")
        parser.add_argument(
            "--new-secret-key", action="store_true", help="make this host's secret key the deployment's"
        )

    def handle(self, *, url: str, new_secret_key: bool, **options: Any) -> None:
        startup.prepare(new_secret_key=new_secret_key)
        self.stdout.write(startup.invitation(url), ending="")
