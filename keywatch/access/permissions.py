"""The one permission filter, for pages and API alike.

A model that belongs to a team names the way there in `team_path`, such as "instance__team".
A site admin (Django's superuser) holds every role in every team.
"""

from typing import Any, TypeVar, cast

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from keywatch.access.models import Membership, Role, Team
from keywatch.refusals import Forbidden

M = TypeVar("M", bound=Model)


def user_of(request: HttpRequest) -> User:
    """For views behind a login or a token."""
    return cast(User, request.user)


def visible(user: User, rows: QuerySet[M], role: Role = Role.VIEWER) -> QuerySet[M]:
    """The rows of the teams in which the user holds the role."""
    if not user.is_active:
        return rows.none()
    if user.is_superuser:
        return rows
    teams = Membership.objects.filter(user=user, role__gte=role).values("team")
    return rows.filter(**{f"{cast(Any, rows.model).team_path}__in": teams})


def holds(user: User, role: Role, row: Model) -> bool:
    """Whether the user holds the role in the team of `row`, which may be a team itself."""
    return visible(user, type(row)._default_manager.filter(pk=row.pk), role).exists()


def holds_anywhere(user: User, role: Role) -> bool:
    return user.is_active and (user.is_superuser or visible(user, Team.objects.all(), role).exists())


def require(user: User, role: Role, row: Model, doing: str) -> None:
    if not holds(user, role, row):
        raise Forbidden(f"To {doing} you need the {role.label} role in its team.")
