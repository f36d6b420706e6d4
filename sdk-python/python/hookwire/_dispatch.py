"""Runs a plugin's handlers on the jobs that the native runtime hands over."""

import inspect
import queue
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from hookwire._answer import Answer
from hookwire._event import Event, Gap
from hookwire._native import Job, Server, encode
from hookwire._workers import Loop, Threads

Handler = Callable[[Any], object]

MAX_THREADS = 256
MAX_CONCURRENT_CALLS = 1024


class Dispatcher:
    def __init__(self, deciders: Mapping[str, Handler], observers: Mapping[str, Handler], gaps: Handler | None) -> None:
        self._deciders, self._observers, self._gaps = deciders, observers, gaps
        # Observers get one thread, which keeps their context variables from one event to the next.
        self._deciding, self._observing, self._loop = Threads(MAX_THREADS), Threads(1), Loop()
        self._awaited: dict[int, Future[None]] = {}

    def serve(self, registration: tuple[list[str], list[str]] | None = None) -> None:
        """`registration` is for a host of other people's code: the hooks that it registered, and what is ignored."""
        hears_gaps = self._gaps is not None
        for job in Server(list(self._deciders), list(self._observers), hears_gaps, MAX_CONCURRENT_CALLS, registration):
            if job.kind != "cancel":
                self._start(job)
            elif awaited := self._awaited.get(job.id):
                awaited.cancel()

    def _start(self, job: Job) -> None:
        given: Event | Gap
        if job.kind == "gap" and self._gaps:
            handler, given = self._gaps, Gap(_job=job, **job.describe())
        else:
            given = Event(_job=job, **job.describe())
            handlers = self._deciders if job.kind == "call" else self._observers
            handler = handlers.get(given.hook) or handlers["*"]
        try:
            if inspect.iscoroutinefunction(handler):
                self._run(job, handler, given)
            else:
                threads = self._deciding if job.kind == "call" else self._observing
                threads.submit(lambda: self._run(job, handler, given))
        except queue.Full:
            job.finish("error", f"all its {MAX_THREADS} threads are stuck in handlers", None, None)

    def _run(self, job: Job, handler: Handler, given: Event | Gap) -> None:
        if not job.is_wanted:
            return
        with _failing(job):
            result = handler(given)
            if inspect.isawaitable(result):
                self._awaited[job.id] = awaited = self._loop.submit(_finish_later(job, result))
                awaited.add_done_callback(lambda _: self._awaited.pop(job.id, None))
            else:
                _finish(job, result)


async def _finish_later(job: Job, result: Awaitable[object]) -> None:
    with _failing(job):
        _finish(job, await result)


def _finish(job: Job, result: object) -> None:
    if result is None or job.kind != "call":
        result = Answer()
    if not isinstance(result, Answer) or result.verdict not in ("allow", "ask", "block"):
        # False or a Hermes directive may be meant as a block, so it must not pass for "nothing to say".
        raise TypeError("a deciding handler returns None or an Answer, such as hookwire.block(...)")
    job.finish(result.verdict, result.message, None if result.value is None else encode(result.value), result.context)


@contextmanager
def _failing(job: Job) -> Iterator[None]:
    """Whatever a handler raises, even SystemExit, fails that one job."""
    try:
        yield
    except BaseException as error:
        if job.is_wanted:
            # The exception's own words may quote the payload, so only the caller gets them.
            print(*traceback.format_tb(error.__traceback__), type(error).__name__, sep="", file=sys.stderr)
            # An observed event has no caller, and its error goes to the log.
            words = f": {error}" if job.kind == "call" else ""
            job.finish("error", type(error).__name__ + words, None, None)
