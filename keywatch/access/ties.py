"""Whether two accounts are two people, as far as software can tell.

Whoever creates an account, sets its password, issues its token, renames or reactivates it could act as that account.
Whoever gives it a role has picked it. Each of these leaves a `Tie`, which lasts until someone independent confirms
that the account is its owner's alone. The host's operator and the identity provider are trusted, and leave none.
"""

from dataclasses import dataclass
from datetime import datetime

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from keywatch import clock
from keywatch.access.models import Team, Tie
from keywatch.access.permissions import require_unrevoked_token

LONGEST_CAUSE = 1000


def standing(account: User) -> QuerySet[Tie]:
    return Tie.objects.filter(account=account, ended_at=None)


def bind(
    actor: User | None, account: User, deed: str, team: Team | None = None, *, knows_password: bool = False
) -> None:
    """`team` is given for a role. The actor's own ties are handed on, so a chain of accounts hides nobody."""
    if actor is None:
        return
    require_unrevoked_token(actor)
    if actor.pk == account.pk:
        return
    cause, team_id = f"{actor} {deed}", team.pk if team else None
    makers = {(actor.pk, team_id): cause}
    for earlier in standing(actor).exclude(maker=account):
        makers.setdefault((earlier.maker_id, team_id or earlier.team_id), f"{earlier.cause}, and {cause}")
    now = clock.now()
    Tie.objects.bulk_create(
        Tie(
            account=account,
            maker_id=maker,
            team_id=where,
            cause=text[-LONGEST_CAUSE:],
            at=now,
            knows_password=knows_password,
        )
        for (maker, where), text in makers.items()
    )


@dataclass
class Hands:
    """Everyone who may be behind what an account did."""

    user_id: int
    ties: list[Tie]

    @classmethod
    def behind(cls, user_id: int, at: datetime | None = None, team_id: int | None = None) -> "Hands":
        """A confirmation does not reach back: what the account did before it may have been someone else's doing."""
        ties = Tie.objects.filter(Q(ended_at=None) | Q(ended_at__gt=at) if at else Q(ended_at=None), account=user_id)
        in_team = ties.filter(Q(team=None) | Q(team=team_id)) if team_id else ties
        return cls(user_id, list(in_team.select_related("account")))

    @property
    def people(self) -> set[int]:
        return {self.user_id, *(tie.maker_id for tie in self.ties)}

    def link_to(self, other: "Hands") -> list[Tie]:
        """The ties that make the two one person, or none. Two people whom a third merely gave roles are still two."""
        for one, another in ((self, other), (other, self)):
            holders = {tie.maker_id: tie for tie in another.ties if tie.team_id is None}
            for tie in one.ties:
                if tie.maker_id == another.user_id:
                    return [tie]
                if tie.maker_id in holders:
                    return [tie, holders[tie.maker_id]]
        return []


def causes(ties: list[Tie]) -> str:
    return ", and ".join(dict.fromkeys(tie.cause for tie in ties))
