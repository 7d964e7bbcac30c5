"""Every stored format has a version, and code never guesses at one that came after it."""


class NewerFormat(ValueError):
    """A worker that meets one leaves the job as it is, for a worker that has been upgraded."""


def require(found: int, known: int, what: str) -> None:
    if found != known:
        raise NewerFormat(f"{what} has format {found}, which needs a newer Keywatch.")
