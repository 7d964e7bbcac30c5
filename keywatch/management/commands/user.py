import secrets
import sys
from getpass import getpass
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser

from keywatch.access.accounts import add_user, issue_token
from keywatch.access.models import Role
from keywatch.schema import migrate


class Command(BaseCommand):
    help = "Create a user, or give an existing one a role."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_subparsers(dest="verb", required=True).add_parser("add", help=self.help)
        add.add_argument("name")
        add.add_argument("--role", required=True, type=str.lower, choices=[role.name.lower() for role in Role])
        add.add_argument("--team", default="", help="made if it is new; an admin of no team runs the whole site")
        add.add_argument("--token", action="store_true", help="ask for nothing, and print an API token last")

    def handle(self, *, name: str, role: str, team: str, token: bool, **options: Any) -> None:
        migrate()
        try:
            password = None if token or User.objects.filter(username=name).exists() else self._password()
            user = add_user(name, Role[role.upper()], team, password)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        self.stdout.write(f"{name} has the role {role} in the team {team or 'default'}.")
        if token:
            self.stdout.write(issue_token(user, "command line"))

    def _password(self) -> str:
        if not sys.stdin.isatty():
            password = secrets.token_urlsafe(12)
            self.stdout.write(f"Password: {password}")
            return password
        password = getpass("Password: ")
        validate_password(password)
        if getpass("Password again: ") != password:
            raise CommandError("The passwords differ.")
        return password
