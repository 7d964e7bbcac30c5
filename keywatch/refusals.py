"""Why a state change was not made, in a sentence that page, API and command all show."""


class Refusal(Exception):
    status = 400


class Forbidden(Refusal):
    status = 403


class Conflict(Refusal):
    """The thing is no longer in a state that allows the change."""

    status = 409


class TooFrequent(Refusal):
    status = 429
