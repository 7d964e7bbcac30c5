"""Users and their API tokens."""

import hashlib
import secrets

from django.contrib.auth.models import User
from django.db import transaction

from keywatch.access.models import ApiToken, Membership, Role, Team
from keywatch.audit.trail import record


@transaction.atomic
def add_user(name: str, role: Role, team_name: str = "", password: str | None = None) -> User:
    """Create a user, or give an existing one this role in the team. An admin of no team is a site admin."""
    user = User.objects.filter(username=name).first() or User(username=name)
    if password or not user.pk:
        user.set_password(password)
    user.is_superuser |= role == Role.ADMIN and not team_name.strip()
    user.full_clean()
    user.save()
    team = Team.named(team_name)
    membership, _ = Membership.objects.update_or_create(user=user, team=team, defaults={"role": role})
    record(None, "membership.saved", membership, f"Added {membership}.")
    return user


@transaction.atomic
def issue_token(user: User, name: str, actor: User | None = None) -> str:
    """Only a digest is kept, so this is the one time that the token can be seen."""
    text = "kw_" + secrets.token_urlsafe(32)
    token = ApiToken.objects.create(user=user, name=name, digest=_digest(text))
    record(actor, "apitoken.created", token, f"Created the API token “{name}” for {user}.")
    return text


def user_with_token(text: str) -> User | None:
    return User.objects.filter(api_tokens__digest=_digest(text), is_active=True).first()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
