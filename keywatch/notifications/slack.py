from html import escape
from typing import Any

from keywatch.notifications.addresses import check_url
from keywatch.notifications.channel import Channel, Endpoint, Message, inert
from keywatch.notifications.posting import encode, post

# Slack refuses a section with more.
LONGEST_SECTION = 3000


def send(endpoint: Endpoint, message: Message) -> None:
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(message.title, 150)}]
    sections = [""]
    for line in message.lines:
        if len(_escaped(f"{sections[-1]}\n{line}")) > LONGEST_SECTION:
            sections.append("")
        sections[-1] += f"{line}\n"
    blocks += [{"type": "section", "text": _plain(text.strip(), LONGEST_SECTION)} for text in sections if text]
    if message.link:
        link = {"type": "mrkdwn", "text": f"<{escape(message.link, quote=False)}|Open in Keywatch>"}
        blocks.append({"type": "context", "elements": [link]})
    payload = {"text": _escaped(message.title), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}
    post(endpoint.address, encode(payload))


def _plain(text: str, most: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text)[:most], "emoji": False}


def _escaped(text: str) -> str:
    return escape(inert(text), quote=False)


CHANNEL = Channel("slack", "Slack", "The URL of an incoming webhook of your Slack app.", "", check_url, send)
