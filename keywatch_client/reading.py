"""Read a key that is under a rule: from the local cache, a copy, a replica or the original, within a rate limit."""

import random
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from keywatch_client import copies
from keywatch_client.background import survive_forks
from keywatch_client.cache import LocalCache, Reply
from keywatch_client.ports import FAILURES, Port
from keywatch_client.reporting import ABSORBED
from keywatch_client.rulebook import Cooled
from keywatch_client.rules import Rule

Arguments = tuple[Any, ...]
Options = dict[str, Any]


class RateLimited(ResponseError):
    """The read was over its key's limit, and there was neither a recent reply nor a fallback to give."""


def question_of(arguments: Arguments, options: Options) -> Hashable:
    """Beyond the simplest form, text tells apart what Python calls equal and Redis does not, such as 1 and 1.0."""
    if len(arguments) == 2 and len(options) == ("keys" in options):
        return arguments
    return repr(([bytes(each) if isinstance(each, memoryview) else each for each in arguments], options))


class Reader:
    def __init__(
        self, port: Port, replicas: Sequence[Port], cache: LocalCache, count: Callable[[str, bytes], None]
    ) -> None:
        self._port, self._replicas, self._cache, self._count = port, replicas, cache, count
        survive_forks(self)

    def start_afresh(self) -> None:
        self._loads: dict[Hashable, Future[Reply | None]] = {}

    def kept(self, cooled: Cooled, question: Hashable) -> Reply | None:
        reply = self._cache.replies.get(question)
        if reply and reply.generation is cooled.generation and time.monotonic() < reply.deadline:
            self._count(ABSORBED, cooled.name)
            return reply
        return None

    async def read(self, cooled: Cooled, arguments: Arguments, options: Options) -> Any:
        question = question_of(arguments, options)
        if not cooled.rule.cache:
            return (await self._load(cooled, question, arguments, options)).value
        began = time.monotonic()
        while not (reply := self.kept(cooled, question)):
            # After a write the generation is new, so nobody joins a load from before it.
            flight, own = (question, cooled.generation), Future[Reply | None]()
            own.set_running_or_notify_cancel()
            load = self._loads.setdefault(flight, own)
            if load is own:
                return (await self._lead(flight, own, cooled, arguments, options)).value
            # A load that was slow may be too old for a caller who came late.
            if (reply := await self._port.wait(load)) and began < reply.deadline:
                self._count(ABSORBED, cooled.name)
                break
        return reply.value

    async def _lead(
        self, flight: tuple[Hashable, object], load: Future[Reply | None], cooled: Cooled, *call: Any
    ) -> Reply:
        reply, failure = None, None
        try:
            # Another load may have ended since this caller looked.
            reply = self.kept(cooled, flight[0]) or await self._load(cooled, flight[0], *call)
            return reply
        except Exception as error:
            failure = error
            raise
        finally:
            self._loads.pop(flight, None)
            # If this caller was cancelled there is neither, and one of those who wait loads instead.
            load.set_exception(failure) if failure else load.set_result(reply)

    async def _load(self, cooled: Cooled, question: Hashable, arguments: Arguments, options: Options) -> Reply:
        rule, generation, began = cooled.rule, cooled.generation, time.monotonic()
        if not cooled.may_read():
            return self.kept(cooled, question) or self._fallback(cooled, arguments)
        is_settled, deadline = began >= cooled.original_until, began + rule.stale_seconds
        is_plain_get = arguments[0] == "GET" and question is arguments
        if is_settled and is_plain_get and rule.copies and (names := copies.names_of(self._port, cooled)):
            value, deadline, reached = await copies.read(self._port, cooled, names)
            self._count("GET" if reached else ABSORBED, cooled.name)
        else:
            self._count(arguments[0], cooled.name)
            may_lag = is_settled and rule.replicas and not (rule.cache or rule.copies or rule.per_second)
            value = await self._ask(arguments, options, may_lag=may_lag)
        reply = Reply(value, min(deadline, began + Rule.stale_seconds) if cooled.is_deaf else deadline, generation)
        if (rule.cache or rule.per_second) and generation is cooled.generation:
            self._cache.keep(question, reply)
        return reply

    async def _ask(self, arguments: Arguments, options: Options, *, may_lag: bool) -> Any:
        if may_lag and self._replicas:
            with suppress(*FAILURES):
                return await random.choice(self._replicas).call(*arguments, **options)
        return await self._port.call(*arguments, **options)

    def _fallback(self, cooled: Cooled, arguments: Arguments) -> Reply:
        self._count(ABSORBED, cooled.name)
        rule, encoder = cooled.rule, self._port.client.get_encoder()
        if rule.fallback is None or arguments[0] != "GET":
            raise RateLimited(f"{cooled.name!r} is limited to {rule.per_second:g} reads a second in each process.")
        return Reply(encoder.decode(encoder.encode(rule.fallback)), 0, None)
