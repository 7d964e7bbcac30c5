"""Reasons and comments, which go into the audit trail."""

from keywatch.refusals import Refusal

LONGEST_TEXT = 2000


def checked_text(text: str, what: str) -> str:
    text = text.strip()
    if not text:
        raise Refusal(f"Give {what}.")
    if len(text) > LONGEST_TEXT or "\0" in text or text.encode(errors="ignore").decode() != text:
        raise Refusal(f"Write {what} as plain text of at most {LONGEST_TEXT:,} characters.")
    return text
