from django.db import models


class EncryptionKey(models.Model):
    """A key that has sealed this database's secrets, by its ID alone. The latest seals now."""

    key_id = models.CharField(max_length=16, unique=True)
    seals_since = models.DateTimeField()
    # The operator has said that it will not come back.
    is_lost = models.BooleanField(default=False)

    class Meta:
        ordering = ["-seals_since"]

    def __str__(self) -> str:
        return self.key_id
