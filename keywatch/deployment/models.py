from django.db import models


class Fingerprint(models.Model):
    """What one of the deployment's secrets looks like. The secret cannot be worked out from it."""

    # Sessions do not outlive a restore, so the secret key need not either.
    is_transient = True

    name = models.CharField(max_length=40, primary_key=True)
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return self.name
