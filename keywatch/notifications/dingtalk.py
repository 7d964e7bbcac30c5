import hmac
import time
from base64 import b64encode
from urllib.parse import urlencode

from keywatch.notifications.addresses import check_url
from keywatch.notifications.channel import Channel, Endpoint, Message, Undelivered, inert
from keywatch.notifications.posting import code_in, encode, post

# The token is unknown, or the robot's keyword, signature or address rule does not match.
_LASTING_CODES = (300001, 300005, 310000)


def send(endpoint: Endpoint, message: Message) -> None:
    url = endpoint.address
    if endpoint.secret:
        now = str(round(time.time() * 1000))
        signature = hmac.digest(endpoint.secret.encode(), f"{now}\n{endpoint.secret}".encode(), "sha256")
        url += ("&" if "?" in url else "?") + urlencode({"timestamp": now, "sign": b64encode(signature)})
    # A robot that is guarded by a keyword can use "Keywatch".
    text = "\n".join([*map(inert, [f"Keywatch: {message.title}", *message.lines]), message.link]).strip()
    payload = {"msgtype": "text", "text": {"content": text}, "at": {"isAtAll": False}}
    if code := code_in(post(url, encode(payload)), "errcode"):
        raise Undelivered(f"DingTalk refused it with code {code}.", may_pass=code not in _LASTING_CODES)


CHANNEL = Channel(
    "dingtalk",
    "DingTalk",
    "The webhook URL of a custom robot.",
    "The robot's signing secret, if it has one.",
    check_url,
    send,
)
