import secrets
import sys
from getpass import getpass
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import transaction

from keywatch.access import accounts, ties, tokens
from keywatch.access.models import Role, Scope
from keywatch.refusals import Refusal
from keywatch.schema import migrate


class Command(BaseCommand):
    help = "Create users and give them roles, as the host's operator."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        add = verbs.add_parser("add", help="create a user, or give an existing one a role")
        add.add_argument("name")
        add.add_argument("--role", required=True, type=str.lower, choices=[role.name.lower() for role in Role])
        add.add_argument("--team", default="", help="made if it is new; an admin of no team runs the whole site")
        add.add_argument("--token", action="store_true", help="ask for nothing, and print an API token last")
        add.add_argument("--scope", type=str.lower, choices=Scope.values, default="full", help="of the token")
        add.add_argument("--days", type=int, default=tokens.MOST_DAYS, help="until it expires (default: %(default)s)")
        verbs.add_parser("confirm", help="vouch for an account that was set up on the pages").add_argument("name")
        verbs.add_parser("password", help="give a user a new password").add_argument("name")

    def handle(self, *, verb: str, name: str, **options: Any) -> None:
        migrate()
        user = User.objects.filter(username=name).first()
        try:
            if verb == "add":
                self._add(name, is_new=user is None, **options)
            elif user is None:
                raise CommandError(f"There is no user {name}.")
            elif verb == "password":
                self._replace_password(user)
            else:
                self._confirm(user)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        except Refusal as refusal:
            raise CommandError(str(refusal)) from None

    def _add(
        self, name: str, *, is_new: bool, role: str, team: str, token: bool, scope: str, days: int, **_: Any
    ) -> None:
        password = self._password() if is_new and not token else None
        with transaction.atomic():
            user = accounts.add_user(name, Role[role.upper()], team, password)
            text = token and tokens.issue_token(user, "command line", None, Scope(scope), days)
        self.stdout.write(f"{name} has the role {role} in the team {team or 'default'}.")
        if tie := ties.standing(user).first():
            self.stdout.write(f"The account is unconfirmed: {tie}. See `keywatch user confirm`.")
        if text:
            self.stdout.write(text)

    def _confirm(self, user: User) -> None:
        if known := ties.standing(user).filter(knows_password=True).first():
            self.stdout.write(f"The password is replaced, because {known}. Give the new one to {user} alone.")
            self._replace_password(user)
        accounts.confirm(None, user)
        self.stdout.write(f"{user} now counts as a person of their own.")

    def _replace_password(self, user: User) -> None:
        accounts.refuse_if_provided(user)
        accounts.set_password(None, user, self._password())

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
