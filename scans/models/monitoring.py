"""What is collected between scans: load, the slow log, and how the audit went."""

from django.db import models
from django.utils import timezone

from scans.models.instance import Instance


class WatchedNode(models.Model):
    """A node, and where its last poll left off."""

    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="watched_nodes")
    address = models.CharField(max_length=300)
    is_primary = models.BooleanField(default=True)
    # When the deployment last named it, whether or not it answered.
    polled_at = models.DateTimeField(default=timezone.now)
    load_problem = models.TextField(blank=True)
    slow_log_problem = models.TextField(blank=True)
    # When its slow log last lost entries before they were read.
    missed_at = models.DateTimeField(null=True)
    # A `version`, the last `counters`, the slow log's `mark`, and why other nodes may be `unseen`.
    state = models.JSONField(default=dict)

    class Meta:
        ordering = ["-is_primary", "address"]
        constraints = [models.UniqueConstraint(fields=["instance", "address"], name="one_row_per_node")]

    def __str__(self) -> str:
        return self.address


class LoadSample(models.Model):
    """One poll of a node, or the mean of several. None is unknown."""

    node = models.ForeignKey(WatchedNode, models.CASCADE, related_name="samples", db_index=False)
    at = models.DateTimeField()
    seconds = models.PositiveIntegerField(default=60, help_text="The span that it stands for.")

    # Per second.
    ops = models.FloatField(null=True)
    cpu = models.FloatField(null=True)
    bytes_in = models.FloatField(null=True)
    bytes_out = models.FloatField(null=True)
    evictions = models.FloatField(null=True)
    expirations = models.FloatField(null=True)

    # Bytes.
    data = models.FloatField(null=True)
    client_buffers = models.FloatField(null=True)
    replica_buffers = models.FloatField(null=True)
    overhead = models.FloatField(null=True)
    fragmentation = models.FloatField(null=True)
    maxmemory = models.FloatField(null=True)

    clients = models.FloatField(null=True)
    keys = models.FloatField(null=True)

    class Meta:
        ordering = ["at"]
        indexes = [models.Index(fields=["node", "at"])]

    def __str__(self) -> str:
        return f"Node {self.node_id} at {self.at}"


class SlowCommand(models.Model):
    """One day's slow runs of a command by one caller: in all, or for one key. It never holds a value."""

    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="slow_commands")
    # A digest of the day, command, caller and key.
    identity = models.CharField(max_length=64)
    command = models.CharField(max_length=100)
    caller = models.CharField(max_length=300)
    caller_name = models.TextField(blank=True)
    is_own = models.BooleanField(default=False, help_text="Keywatch sent it.")
    # As the slow log has it; for KEYS, the pattern. The row that counts the command in all has no digest.
    key = models.BinaryField(default=b"")
    key_digest = models.CharField(max_length=64, blank=True)

    times = models.BigIntegerField(default=0)
    microseconds = models.BigIntegerField(default=0)
    worst_microseconds = models.BigIntegerField(default=0)
    last_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["instance", "identity"], name="one_slow_command_row")]
        indexes = [models.Index(fields=["instance", "key_digest"])]

    def __str__(self) -> str:
        return f"{self.command} from {self.caller}"


class AuditRun(models.Model):
    """The last run of one check. Its problems are findings."""

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="audit_runs")
    name = models.CharField(max_length=20)
    at = models.DateTimeField()
    # Sentences: what it could not see, and what else to know.
    gaps = models.JSONField(default=list)
    notes = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["instance", "name"], name="one_run_per_check")]

    def __str__(self) -> str:
        return self.name
