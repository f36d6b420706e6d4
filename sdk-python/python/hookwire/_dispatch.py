"""Runs a plugin's handlers on the jobs that the native runtime receives.

The native `Server` talks to the broker on a Rust thread, which never takes the GIL.
Python pulls each job from the server, runs a handler, and passes the result back with
`Job.finish`. A handler that raises fails its own job and no other, except that an
observer may raise `Retry`.

| Code                       | Thread                                      |
|----------------------------|---------------------------------------------|
| `Dispatcher.serve`         | the caller's, which is usually the main one |
| a sync deciding handler    | any thread of a pool                        |
| a sync tool or command     | any thread of another pool                  |
| a sync observer, or on_gap | one thread for all of them                  |
| any async handler          | the thread of one shared event loop         |
"""

import inspect
import queue
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from hookwire._answer import Answer, AnswerInPieces, Retry
from hookwire._event import Event, Gap
from hookwire._native import Job, Server, encode
from hookwire._provisions import Provisions
from hookwire._workers import EventLoopThread, ThreadPool

Handler = Callable[[Any], object]

MAX_THREADS = 256
MAX_CONCURRENT_CALLS = 1024
VERDICTS = ("allow", "ask", "block")


class Registration(NamedTuple):
    """What a Hermes plugin registered, which its sidecar reports to the broker."""

    hooks: list[str]
    ignored: list[str]
    """A description of each thing that has no effect in a sidecar."""


class Dispatcher:
    """Routes each job to the handler for its hook, or else to the handler for "*"."""

    def __init__(
        self,
        deciders: Mapping[str, Handler],
        observers: Mapping[str, Handler],
        gap_handler: Handler | None,
        provisions: Provisions | None = None,
    ) -> None:
        self._deciders = deciders
        self._observers = observers
        self._gap_handler = gap_handler
        self._provisions = provisions
        # A single thread keeps observers' context variables from one event to the next.
        observer_pool = ThreadPool(1)
        self._pools = {
            "call": ThreadPool(MAX_THREADS),
            "invocation": ThreadPool(MAX_THREADS),
            "observed": observer_pool,
            "gap": observer_pool,
        }
        self._event_loop = EventLoopThread()
        # The async handlers that are running, by job id, so that they can be cancelled.
        self._tasks: dict[int, Future[None]] = {}

    def serve(self, registration: Registration | None = None) -> None:
        """Runs jobs until the broker has drained the plugin.

        Raises ConnectionError if the plugin cannot go on serving the broker.
        """
        handles_gaps = self._gap_handler is not None
        server = Server(
            list(self._deciders),
            list(self._observers),
            handles_gaps,
            MAX_CONCURRENT_CALLS,
            registration,
            None if self._provisions is None else encode(self._provisions.message()),
        )
        for job in server:
            if job.kind == "cancel":
                self._cancel(job.id)
            else:
                self._start(job)

    def _cancel(self, job_id: int) -> None:
        # Python cannot interrupt a thread, so a sync handler runs to its end, and the
        # native runtime discards its answer.
        task = self._tasks.get(job_id)
        if task is not None:
            task.cancel()

    def _start(self, job: Job) -> None:
        handler, argument = self._route(job)
        pool = self._pools[job.kind]
        try:
            if inspect.iscoroutinefunction(handler):
                # Calling the handler only creates a coroutine, which needs no thread.
                self._run(job, handler, argument)
            else:
                pool.submit(lambda: self._run(job, handler, argument))
        except queue.Full:
            # A retry fails a call, but does not consume an observed event.
            job.retry("all its threads are stuck in handlers", None)

    def _route(self, job: Job) -> tuple[Handler, Event | Gap]:
        """Returns the job's handler, and the argument to call it with."""
        if job.kind == "gap" and self._gap_handler:
            return self._gap_handler, Gap(_job=job, **job.describe())
        event = Event(_job=job, **job.describe())
        if job.kind == "invocation" and self._provisions is not None:
            return self._provisions.handlers[job.invocation()], event
        handlers = self._deciders if job.kind == "call" else self._observers
        # The server yields jobs only for the hooks that it was given, so one exists.
        handler = handlers.get(event.hook) or handlers["*"]
        return handler, event

    def _run(self, job: Job, handler: Handler, argument: Event | Gap) -> None:
        # The call may have been cancelled while it waited for a thread.
        if not job.is_wanted:
            return
        with _fail_job_on_error(job):
            result = handler(argument)
            # A plain function can return an awaitable too, as a decorator's often does.
            if inspect.isawaitable(result):
                task = self._event_loop.submit(_await_and_finish(job, result))
                # The entry must exist before the callback is added, because the
                # callback runs at once if the task is done already.
                self._tasks[job.id] = task
                task.add_done_callback(lambda _: self._tasks.pop(job.id, None))
            else:
                _finish(job, result)


async def _await_and_finish(job: Job, result: Awaitable[object]) -> None:
    with _fail_job_on_error(job):
        _finish(job, await result)


def _finish(job: Job, result: object) -> None:
    """Answers a call with a handler's result, or acknowledges any other job."""
    # A returned `Retry` must not be taken for an acknowledgement.
    if isinstance(result, Retry):
        raise result
    if job.kind == "invocation":
        kind, _ = job.invocation()
        if kind == "subcommand" and not isinstance(result, dict):
            result = {"stdout": result or ""}
        job.finish("allow", "", encode(result), [])
        return
    if result is None or job.kind != "call":
        result = Answer()
    if not isinstance(result, Answer) or result.verdict not in VERDICTS:
        # False or a Hermes directive may be meant as a block, so neither may allow.
        raise TypeError(
            "a deciding handler returns None or an Answer, such as hookwire.block(...)"
        )
    value = None if result.value is None else encode(result.value)
    context = [] if result.context is None else [result.context]
    if isinstance(result, AnswerInPieces):
        context = list(result.pieces)
    job.finish(result.verdict, result.message, value, context)


def _fail(job: Job, message: str) -> None:
    job.finish("error", message, None, [])


@contextmanager
def _fail_job_on_error(job: Job) -> Iterator[None]:
    """Turns any exception, even SystemExit, into the failure of this one job."""
    try:
        yield
    except BaseException as error:
        if not job.is_wanted:
            # Cancelling an async handler raises in it, which is not worth a log line.
            return
        if isinstance(error, Retry):
            # The native runtime makes this a failure if a host waits for the answer.
            job.retry(str(error), error.after)
            return
        # An exception's message may quote the payload, so it must stay out of the log.
        error_type = type(error).__name__
        stack = "".join(traceback.format_tb(error.__traceback__))
        print(stack + error_type, file=sys.stderr)
        if job.kind in ("call", "invocation"):
            _fail(job, f"{error_type}: {error}")
        else:
            # An observed event has no caller, so this text goes to the log as well.
            _fail(job, error_type)
