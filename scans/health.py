"""What Keywatch knows of whether an instance can be reached, and of what it is."""

from contextlib import AbstractContextManager, nullcontext

from django.db.models import Q, QuerySet
from django.utils import timezone

from keywatch.keyring import CannotDecrypt
from keywatch.servers.errors import ServerError
from keywatch.servers.survey import survey
from keywatch.servers.topology import Topology
from scans.models import Instance
from scans.models.instance import ADDRESS_FIELDS


def note_contact(instance: Instance, problem: str = "") -> None:
    instance.checked_at, instance.problem = timezone.now(), problem
    _unless_moved(instance).update(checked_at=instance.checked_at, problem=problem)


def check(instance: Instance, while_waiting: AbstractContextManager[None] | None = None) -> Topology | None:
    """Survey it again. None if that failed; `instance.problem` then says why."""
    try:
        target = instance.target()
        with while_waiting or nullcontext():
            topology, instance.survey = survey(target)
    except (ServerError, CannotDecrypt) as error:
        note_contact(instance, str(error))
        return None
    _unless_moved(instance).update(survey=instance.survey)
    note_contact(instance)
    return topology


def twins(instance: Instance) -> QuerySet[Instance]:
    """Other instances, of any team, that cover the same keys."""
    same_server = Q(host=instance.host, port=instance.port, sentinel_service=instance.sentinel_service)
    if identity := instance.survey.get("identity"):
        same_server |= Q(survey__identity=identity)
    same_database = Q() if instance.db is None else Q(db=instance.db) | Q(db=None)
    return Instance.objects.filter(same_server, same_database).exclude(pk=instance.pk)


def _unless_moved(instance: Instance) -> QuerySet[Instance]:
    """What was learnt at an old address, its peers above all, must not be stored for a new one."""
    return Instance.objects.filter(pk=instance.pk, **{name: getattr(instance, name) for name in ADDRESS_FIELDS})
