"""What admins do with destinations. The pages and the API both call these."""

from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.db import transaction

from console.alerts import digest, sending
from console.alerts.events import Event, Line
from console.alerts.models import TEST, Delivery, Destination, Topic
from keywatch import clock
from keywatch.access.models import DEFAULT_TEAM, Role, Team
from keywatch.access.permissions import require, require_site_admin, visible
from keywatch.audit.trail import record
from keywatch.fields import SecretField
from keywatch.jobs.queue import enqueue
from keywatch.notifications import CHANNELS
from keywatch.notifications.channel import Endpoint
from keywatch.refusals import Conflict, Refusal
from scans.analysis.cost import Severity
from scans.masking import Masker
from scans.models.finding import SEVERITIES

MOST_PER_TEAM = 50
FOR_EVERY_TEAM = "add a destination for every team"
_SETTINGS = ("name", "topics", "least_severity", "enabled")


class DestinationForm(forms.Form):
    """The team and the channel are chosen once: a destination's log must stay with the team that it is about."""

    name = forms.CharField(max_length=100, help_text="Like “DBA channel” or “On call”.")
    team = forms.ModelChoiceField(Team.objects.none(), help_text="Whose instances it hears about.")
    address = SecretField(label="URL")
    secret = SecretField(max_length=500)
    topics = forms.MultipleChoiceField(choices=Topic.choices, widget=forms.CheckboxSelectMultiple)
    least_severity = forms.TypedChoiceField(
        choices=SEVERITIES, coerce=int, help_text="Of findings and memory warnings. Other topics go when ticked."
    )
    enabled = forms.BooleanField(label="On", required=False)

    def __init__(self, given: Any, *, user: User, destination: Destination) -> None:
        super().__init__(given, initial={name: getattr(destination, name) for name in _SETTINGS})
        self.destination, self.channel = destination, CHANNELS[destination.channel]
        team: Any = self.fields["team"]
        team.queryset = visible(user, Team.objects.all(), Role.ADMIN)
        team.required, team.empty_label = not user.is_superuser, "Every team" if user.is_superuser else None
        team.initial = None if user.is_superuser else team.queryset.filter(name=DEFAULT_TEAM).first()
        if destination.pk:
            del self.fields["team"]
        if self.channel.name == "email":
            self.fields["address"] = forms.CharField(label="To", max_length=2000, initial=destination.hint)
        kept = " Leave it empty to keep the one that is stored." if destination.pk else " It is never shown again."
        self.fields["address"].help_text = self.channel.address_help + kept * (self.channel.name != "email")
        self.fields["secret"].help_text = self.channel.secret_help + " Give both together." * bool(destination.pk)
        if not self.channel.secret_help:
            del self.fields["secret"]

    def clean(self) -> None:
        address, secret = (self.cleaned_data.get(name, "").strip() for name in ("address", "secret"))
        self.endpoint: Endpoint | None = None
        if self.has_error("address") or (self.destination.pk and not (address or secret)):
            return
        if self.destination.pk and not address:
            raise forms.ValidationError("Give the URL again with a new secret.")
        try:
            # A stored secret never follows a new address, or whoever may edit could have it sent to them.
            self.endpoint, self.hint = self.channel.check(Endpoint(address, secret))
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


def blank(channel: str) -> Destination:
    if channel not in CHANNELS:
        raise Refusal(f"The channel must be one of {', '.join(CHANNELS)}.")
    # PagerDuty wakes someone.
    if channel == "pagerduty":
        return Destination(channel=channel, topics=[Topic.FINDINGS, Topic.MEMORY], least_severity=Severity.HIGH.value)
    return Destination(channel=channel, topics=Topic.values)


def save(user: User, form: DestinationForm) -> Destination:
    """Give it a valid form."""
    destination, given, now = form.destination, form.cleaned_data, clock.now()
    is_new, changes = not destination.pk, {name: given[name] for name in _SETTINGS}
    changed = [name for name in _SETTINGS if getattr(destination, name) != given[name]]
    if given["enabled"] and (is_new or not destination.enabled):
        changes.update(listening_since=now, next_digest_at=digest.next_after(now))
    if form.endpoint:
        destination.set_endpoint(form.endpoint)
        changes.update(sealed=destination.sealed)
        # An e-mail address is no secret, so it comes back with every edit.
        if destination.channel != "email" or form.hint != destination.hint:
            changes.update(hint=form.hint, problem="", tried_at=None)
            changed.append("address")
    for name, value in changes.items():
        setattr(destination, name, value)
    with transaction.atomic():
        if is_new:
            destination.team = given["team"]
            _require_room(user, destination.team)
            destination.save()
        else:
            require(user, Role.ADMIN, destination, "change a destination")
            destination.save(update_fields=list(changes))
        verb, what = ("created", "") if is_new else ("changed", f": {', '.join(changed) or 'nothing'}")
        summary = f"{verb.title()} the alert destination “{destination}” ({destination.hint}){what}."
        record(user, f"destination.{verb}", destination, summary)
    return destination


@transaction.atomic
def delete(user: User, destination: Destination) -> None:
    require(user, Role.ADMIN, destination, "delete a destination")
    record(user, "destination.deleted", destination, f"Deleted the alert destination “{destination}”.")
    destination.delete()


@transaction.atomic
def send_test(user: User, destination: Destination) -> Delivery:
    """While a test is on its way, you get that one."""
    require(user, Role.ADMIN, destination, "test a destination")
    if waiting := destination.deliveries.filter(topic=TEST, state=Delivery.State.WAITING).first():
        return waiting
    lines = [Line(f"{user} sent this to try the destination “{destination}”. Nothing is wrong.")]
    event = Event(TEST, Severity.LOW, "A test from Keywatch", lines, destination.get_absolute_url())
    record(user, "destination.tested", destination, f"Sent a test to the alert destination “{destination}”.")
    return sending.queue(destination, TEST, [event.stored(Masker())])


@transaction.atomic
def send_again(user: User, delivery: Delivery) -> None:
    require(user, Role.ADMIN, delivery, "send a message again")
    failed = Delivery.objects.filter(pk=delivery.pk, state=Delivery.State.FAILED)
    if not failed.update(state=Delivery.State.WAITING, attempts=0, problem="", finished_at=None):
        raise Conflict("Only a message that failed is sent again.")
    record(user, "destination.resent", delivery.destination, f"Sent alert {delivery.pk} again.")
    enqueue(sending.SENDING, delivery.pk)
    delivery.refresh_from_db()


def _require_room(user: User, team: Team | None) -> None:
    if team:
        require(user, Role.ADMIN, team, "add a destination")
    else:
        require_site_admin(user, FOR_EVERY_TEAM)
    if Destination.objects.filter(team=team).count() >= MOST_PER_TEAM:
        raise Refusal(f"A team has at most {MOST_PER_TEAM} destinations.")
