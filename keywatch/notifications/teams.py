from typing import Any

from keywatch.notifications.addresses import check_url
from keywatch.notifications.channel import Channel, Endpoint, Message, inert
from keywatch.notifications.posting import encode, post

_COLOURS = {"critical": "attention", "high": "warning"}


def send(endpoint: Endpoint, message: Message) -> None:
    title = _text(message.title, weight="bolder", size="medium", color=_COLOURS.get(message.severity, "default"))
    card = {
        "type": "AdaptiveCard",
        "version": "1.4",
        "msteams": {"width": "Full"},
        "body": [title, *map(_text, message.lines)],
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Keywatch", "url": message.link}] * bool(message.link),
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    post(endpoint.address, encode({"type": "message", "attachments": [attachment]}))


def _text(text: str, **style: str) -> dict[str, Any]:
    """A TextBlock would be read as Markdown. A TextRun is not."""
    run = {"type": "TextRun", "text": inert(text), **style}
    return {"type": "RichTextBlock", "spacing": "small", "inlines": [run]}


CHANNEL = Channel(
    "teams", "Microsoft Teams", "The URL of a workflow that posts webhook alerts to a channel.", "", check_url, send
)
