import re

from keywatch.notifications.addresses import check_url
from keywatch.notifications.channel import Channel, Endpoint, Message, inert
from keywatch.notifications.posting import encode, post

_SEVERITIES = {"low": "info", "medium": "warning", "high": "error", "critical": "critical"}


def check(endpoint: Endpoint) -> tuple[Endpoint, str]:
    if not re.fullmatch(r"[0-9A-Za-z]{32}", endpoint.secret.strip()):
        raise ValueError("PagerDuty needs the integration key as the secret. It has 32 letters and digits.")
    return check_url(endpoint)


def send(endpoint: Endpoint, message: Message) -> None:
    event = {
        "routing_key": endpoint.secret,
        "event_action": "trigger",
        "dedup_key": message.id,
        "client": "Keywatch",
        "links": [{"href": message.link, "text": "Open in Keywatch"}] * bool(message.link),
        # PagerDuty passes the text on to chat.
        "payload": {
            "summary": inert(message.title)[:1024],
            "source": "Keywatch",
            "severity": _SEVERITIES[message.severity],
            "class": message.topic,
            "custom_details": {"lines": [inert(line) for line in message.lines]},
        },
    }
    post(endpoint.address, encode(event))


CHANNEL = Channel(
    "pagerduty",
    "PagerDuty",
    "The integration URL for alert events, of an Events API v2 integration. It ends in /v2/enqueue.",
    "The integration key.",
    check,
    send,
)
