from django.db import models
from django.db.models.functions import Lower

DEFAULT_ENVIRONMENT = "production"


class KeyLimits(models.Model):
    string_bytes = models.PositiveBigIntegerField("big string", null=True, blank=True)
    # Not `elements`: a form field of that name hides `form.elements` from the admin's scripts.
    collection_length = models.PositiveBigIntegerField("big collection", null=True, blank=True)
    memory_bytes = models.PositiveBigIntegerField("big in memory", null=True, blank=True)

    class Meta:
        abstract = True


class ScanSettings(KeyLimits):
    """What an instance inherits from its environment wherever it leaves its own empty."""

    pattern_keys = models.PositiveBigIntegerField("crowded pattern", null=True, blank=True)
    schedule = models.CharField(max_length=100, blank=True)
    quiet_hours = models.CharField(max_length=200, blank=True)
    time_zone = models.CharField(max_length=60, blank=True)

    class Meta:
        abstract = True


class Environment(ScanSettings):
    name = models.CharField(max_length=100)
    is_production = models.BooleanField("production", default=True, help_text="Approvers are warned of these.")

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="environment_name", violation_error_message="This environment exists."
            )
        ]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def default(cls) -> "Environment":
        """An instance that does not say is treated as production."""
        return cls.objects.get_or_create(name__iexact=DEFAULT_ENVIRONMENT, defaults={"name": DEFAULT_ENVIRONMENT})[0]
