import sys
from typing import Any

from django.core.management import BaseCommand

from keywatch.deployment import doctor
from keywatch.health import Trouble


class Command(BaseCommand):
    help = "Check this host and the deployment, and name each fix. It exits 1 if something is broken."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        is_broken = is_database_broken = self._show("database", list(doctor.database()))
        for name, check in (doctor.WITHOUT_DATABASE | doctor.WITH_DATABASE).items():
            if is_database_broken and name in doctor.WITH_DATABASE:
                self.stdout.write(f"skipped  {name}: it needs the database")
            else:
                is_broken |= self._show(name, list(check()))
        if is_broken:
            sys.exit(1)

    def _show(self, name: str, troubles: list[Trouble]) -> bool:
        for trouble in troubles:
            label = self.style.ERROR("BROKEN ") if trouble.is_grave else self.style.WARNING("warning")
            self.stdout.write(f"{label}  {name}: {trouble.sentence}\n         Fix: {trouble.fix}")
        if not troubles:
            self.stdout.write(f"{self.style.SUCCESS('ok     ')}  {name}")
        return any(trouble.is_grave for trouble in troubles)
