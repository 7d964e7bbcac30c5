"""A batch is timed by the server's own clock, read before and after it, so that distance does not count as cost."""

from keywatch.servers.connection import pack

TIME = pack([["TIME"]])


def seconds_of(time_reply: list[bytes]) -> float:
    return int(time_reply[0]) + int(time_reply[1]) / 1e6
