from django.conf import settings
from django.db import models
from django.db.models.functions import Lower

DEFAULT_TEAM = "default"


class Role(models.IntegerChoices):
    """Each role includes those below it."""

    VIEWER = 10, "Viewer"
    DBA = 20, "DBA"
    APPROVER = 30, "Approver"
    ADMIN = 40, "Admin"


class Team(models.Model):
    team_path = "pk"

    name = models.CharField(max_length=100)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="team_name", violation_error_message="A team with this name exists."
            )
        ]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def named(cls, name: str = DEFAULT_TEAM) -> "Team":
        name = name.strip() or DEFAULT_TEAM
        return cls.objects.get_or_create(name__iexact=name, defaults={"name": name})[0]


class Membership(models.Model):
    team_path = "team"

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    team = models.ForeignKey(Team, models.CASCADE, related_name="memberships")
    role = models.PositiveSmallIntegerField(choices=Role.choices)

    class Meta:
        verbose_name = "role"
        constraints = [models.UniqueConstraint(fields=["user", "team"], name="one_role_per_team")]

    def __str__(self) -> str:
        return f"{self.user} as {self.get_role_display()} of {self.team}"


class ApiToken(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=100, help_text="What will use it.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField("created", auto_now_add=True)

    class Meta:
        verbose_name = "API token"

    def __str__(self) -> str:
        return self.name
