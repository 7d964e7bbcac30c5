import hmac
import time
from base64 import b64encode
from typing import Any

from keywatch.notifications.addresses import check_url
from keywatch.notifications.channel import Channel, Endpoint, Message, Undelivered, inert
from keywatch.notifications.posting import code_in, encode, post

# The token is unknown, or the bot's signature, address or keyword rule does not match.
_LASTING_CODES = (19001, 19021, 19022, 19024)


def send(endpoint: Endpoint, message: Message) -> None:
    rows = [[{"tag": "text", "text": inert(line)}] for line in message.lines]
    if message.link:
        rows.append([{"tag": "a", "text": "Open in Keywatch", "href": message.link}])
    content = {"title": inert(f"Keywatch: {message.title}"), "content": rows}
    payload: dict[str, Any] = {"msg_type": "post", "content": {"post": {"en_us": content}}}
    if endpoint.secret:
        now = str(round(time.time()))
        # Feishu signs an empty message, with the time and the secret as the key.
        signature = hmac.digest(f"{now}\n{endpoint.secret}".encode(), b"", "sha256")
        payload |= {"timestamp": now, "sign": b64encode(signature).decode()}
    if code := code_in(post(endpoint.address, encode(payload)), "code"):
        raise Undelivered(f"Feishu refused it with code {code}.", may_pass=code not in _LASTING_CODES)


CHANNEL = Channel(
    "feishu",
    "Feishu or Lark",
    "The webhook URL of a custom bot.",
    "The bot's signing secret, if it has one.",
    check_url,
    send,
)
