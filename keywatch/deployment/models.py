from django.db import models


class Fingerprint(models.Model):
    """What the deployment's secrets look like. No secret can be worked out from it."""

    # A restore checks the keys by itself, and sessions do not outlive it.
    is_transient = True

    name = models.CharField(max_length=40, primary_key=True)
    digests = models.JSONField()

    def __str__(self) -> str:
        return self.name
