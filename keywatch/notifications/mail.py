"""Plain-text e-mail, through the one SMTP server that the operator has set."""

import re
import smtplib
from contextlib import suppress
from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.core.validators import validate_email

from keywatch.notifications import posting
from keywatch.notifications.channel import Channel, Endpoint, Message, Undelivered

MOST_RECIPIENTS = 20
NO_SERVER = "E-mail needs a mail server. The operator sets KEYWATCH_EMAIL_URL and KEYWATCH_EMAIL_FROM."
_PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}


def check(endpoint: Endpoint) -> tuple[Endpoint, str]:
    if not settings.KEYWATCH_EMAIL_URL:
        raise ValueError(NO_SERVER)
    # A mail program copies addresses as `"Name" <address>`.
    bare = re.sub(r'(?:"[^"]*"|[^,;<>@])*<([^<>]*)>', r" \1 ", endpoint.address)
    recipients = list(dict.fromkeys(filter(None, re.split(r"[\s,;]+", bare))))
    if not 0 < len(recipients) <= MOST_RECIPIENTS:
        raise ValueError(f"Give 1 to {MOST_RECIPIENTS} e-mail addresses.")
    for recipient in recipients:
        try:
            validate_email(recipient)
        except ValidationError:
            raise ValueError(f"“{recipient[:80]}” is not an e-mail address.") from None
    return Endpoint(", ".join(recipients)), ", ".join(recipients)


def send(endpoint: Endpoint, message: Message) -> None:
    if not settings.KEYWATCH_EMAIL_URL:
        raise Undelivered(NO_SERVER)
    sender = settings.KEYWATCH_EMAIL_FROM
    domain = parseaddr(sender)[1].rpartition("@")[2]
    mail = EmailMessage(
        " ".join(f"[Keywatch] {message.title}".split()),
        "\n".join([message.title, "", *message.lines, "", message.link]).strip() + "\n",
        sender,
        endpoint.address.split(", "),
        headers={"Message-ID": f"<{message.id}@{domain}>", "Auto-Submitted": "auto-generated"},
    )
    server = _server()
    try:
        server.open()
        server.send_messages([mail])
    except smtplib.SMTPRecipientsRefused as error:
        code = min(code for code, _ in error.recipients.values())
        raise Undelivered(f"The mail server refused every recipient with code {code}.", may_pass=code < 500) from None
    except smtplib.SMTPResponseException as error:
        what = "the login" if isinstance(error, smtplib.SMTPAuthenticationError) else "it"
        code = error.smtp_code
        raise Undelivered(f"The mail server refused {what} with code {code}.", may_pass=code < 500) from None
    except smtplib.SMTPNotSupportedError:
        raise Undelivered("The mail server does not offer the TLS or login that KEYWATCH_EMAIL_URL asks for.") from None
    except OSError as error:
        raise Undelivered(posting.why_unreachable(error)) from None
    finally:
        # A mail that was taken must not go again because the goodbye failed.
        with suppress(OSError):
            server.close()


def _server() -> EmailBackend:
    url = urlsplit(settings.KEYWATCH_EMAIL_URL)
    return EmailBackend(
        host=url.hostname,
        port=url.port or _PORTS[url.scheme],
        username=unquote(url.username or ""),
        password=unquote(url.password or ""),
        use_tls=url.scheme == "smtp+tls",
        use_ssl=url.scheme == "smtp+ssl",
        timeout=posting.MOST_SECONDS,
    )


CHANNEL = Channel("email", "E-mail", "One or more addresses, with commas between them.", "", check, send)
