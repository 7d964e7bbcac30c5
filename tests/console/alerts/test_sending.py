from datetime import timedelta

from django.utils import timezone

from console.alerts import sending
from console.alerts.models import Delivery, Destination
from keywatch.jobs.models import Job
from lab.listeners import reply
from scans.models import Instance
from tests.console.alerts.conftest import find, instances, titles


def wait():
    return round((Job.objects.get(kind=sending.SENDING.path).due_at - timezone.now()).total_seconds(), -1)


def test_a_message_is_retried_with_back_off_under_one_id(add, hear, receiver):
    destination = add()
    find(*instances(), "key")
    receiver.answers += [reply(503), reply(429, Retry_After="900")]
    hear()
    destination.refresh_from_db()
    assert (destination.problem, Delivery.objects.get().badge[0]) == ("The server answered 503.", "Retrying")
    assert (wait() <= 10, hear()) == (True, [])
    hear(later=True)
    assert 800 < wait() <= 900
    hear(later=True)
    destination.refresh_from_db()
    assert Delivery.objects.values_list("state", "attempts", "problem").get() == ("sent", 3, "")
    assert (destination.problem, hear(later=True)) == ("", [])
    assert len({each.body for each in receiver.received}) == 1


def test_a_message_is_given_up_in_the_end_and_can_be_sent_again(cast, call, add, hear, receiver):
    add()
    find(*instances(), "key")
    receiver.answers += [reply(500)] * 9
    assert [len(hear(later=True)) for _ in range(10)] == [1] * 9 + [0]
    (failed,) = call(cast.admin, "deliveries?state=failed").json()["items"]
    assert [call(cast.admin, f"deliveries/{failed['id']}/again", {}).status_code for _ in range(2)] == [202, 409]
    assert titles(hear()) == [failed["subject"]]


def test_a_lasting_refusal_and_a_test_are_tried_once(cast, call, add, hear, receiver):
    destination = add()
    find(*instances(), "key")
    receiver.answers += [reply(410), reply(503)]
    hear()
    assert len({call(cast.admin, f"destinations/{destination.pk}/test", {}).json()["id"] for _ in range(2)}) == 1
    hear()
    assert list(Delivery.objects.values_list("topic", "state")) == [("test", "failed"), ("findings", "failed")]
    assert hear(later=True) == []


def test_a_retry_heeds_what_changed_meanwhile(add, hear, receiver):
    add()
    find(*instances(), "cart:zelda")
    receiver.answers += [reply(503), reply(503)]
    assert "zelda" in str(hear())
    Instance.objects.update(mask_key_names=True)
    (masked,) = hear(later=True)
    assert ("zelda" in str(masked), masked["lines"]) == (False, ["Medium: cart:••• (hash, 1 MiB, 9,000 elements)"])
    Destination.objects.update(enabled=False)
    assert hear(later=True) == []
    assert Delivery.objects.get().problem == sending.TURNED_OFF


def test_a_destination_that_cannot_be_decrypted_keeps_its_messages(add, hear):
    destination = add()
    sealed = bytes(destination.sealed)
    Destination.objects.update(sealed=sealed[:-1] + bytes([sealed[-1] ^ 1]))
    find(*instances(), "key")
    assert hear() == []
    assert Delivery.objects.get().problem == "The encrypted data is damaged."
    Destination.objects.update(sealed=sealed)
    assert len(hear(later=True)) == 1


def test_the_log_is_bounded(cast, call, add, hear, monkeypatch):
    monkeypatch.setattr(sending, "MOST_KEPT", 3)
    destination, made = add(), []
    for _ in range(5):
        made.append(call(cast.admin, f"destinations/{destination.pk}/test", {}).json()["id"])
        hear()
    Delivery.objects.filter(pk=made[2]).update(created_at=timezone.now() - timedelta(days=31))
    assert Delivery.objects.count() == 3
    sending.forget_old()
    assert sorted(Delivery.objects.values_list("pk", flat=True)) == made[3:]
