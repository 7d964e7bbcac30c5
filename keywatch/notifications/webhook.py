"""JSON for programs, signed as the Standard Webhooks specification has it."""

import binascii
import hmac
import time
from base64 import b64decode, b64encode
from dataclasses import asdict

from keywatch.notifications.addresses import check_url
from keywatch.notifications.channel import Channel, Endpoint, Message
from keywatch.notifications.posting import encode, post

FORMAT = 1
SHORTEST_SECRET = 16


def check(endpoint: Endpoint) -> tuple[Endpoint, str]:
    if len(_key(endpoint.secret.strip())) < SHORTEST_SECRET:
        raise ValueError(f"A webhook needs a secret of at least {SHORTEST_SECRET} characters to sign with.")
    return check_url(endpoint)


def send(endpoint: Endpoint, message: Message) -> None:
    fields, now = asdict(message), str(round(time.time()))
    body = encode({"version": FORMAT, **fields.pop("data"), **fields})
    signature = hmac.digest(_key(endpoint.secret), f"{message.id}.{now}.".encode() + body, "sha256")
    signed = {"webhook-timestamp": now, "webhook-signature": f"v1,{b64encode(signature).decode()}"}
    post(endpoint.address, body, {"webhook-id": message.id, **signed})


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return b64decode(secret.removeprefix("whsec_"), validate=True)
    except binascii.Error:
        raise ValueError("After whsec_, a secret must be Base64.") from None


CHANNEL = Channel(
    "webhook",
    "Signed webhook",
    "Where to post JSON.",
    f"What to sign with, at least {SHORTEST_SECRET} characters. Give the receiver the same.",
    check,
    send,
)
