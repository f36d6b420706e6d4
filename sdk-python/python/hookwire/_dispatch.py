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
| a sync on_profile          | that of `Dispatcher.serve`                  |
| any async handler          | the thread of one shared event loop         |
"""

import inspect
import queue
import sys
import traceback
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from hookwire._answer import Retry
from hookwire._handlers import Handler, Handlers, finish
from hookwire._native import Job, Server, Stop, encode
from hookwire._workers import EventLoopThread, ThreadPool

MAX_THREADS = 256


class Registration(NamedTuple):
    """What a Hermes plugin registered, which its sidecar reports to the broker."""

    hooks: list[str]
    ignored: list[str]
    """A description of each thing that has no effect in a sidecar."""


class Dispatcher:
    """Runs each job's handler on the thread that suits the job."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        # A single thread keeps observers' context variables from one event to the next.
        observer_pool = ThreadPool(
            MAX_THREADS if handlers.observe_profiles_concurrently else 1
        )
        self._pools = {
            "call": ThreadPool(MAX_THREADS),
            "invocation": ThreadPool(MAX_THREADS),
            "observed": observer_pool,
            "gap": observer_pool,
            "drain": observer_pool,
        }
        self._event_loop = EventLoopThread()
        # The hash of each profile's settings, as `on_profile` last got them.
        self._settings: dict[str, int] = {}
        # The async handlers that are running, by job id, so that they can be cancelled.
        self._tasks: dict[int, Future[None]] = {}

    def serve(
        self, registration: Registration | None = None, stop: Stop | None = None
    ) -> None:
        """Runs jobs until the broker has drained the plugin, or until `stop`.

        Raises ConnectionError if the plugin cannot go on serving the broker.
        """
        description = {**self._handlers.describe(), "registration": registration}
        for job in Server(encode(description), stop or Stop()):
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
        if job.kind == "profile":
            self._forget_outdated_problem(job)
        elif job.kind == "profile_removed":
            self._settings.pop(job.describe()["profile"], None)
        handler, arguments = self._handlers.route(job)
        pool = self._pools.get(job.kind)
        try:
            # Calling an async handler only creates a coroutine, which needs no thread.
            if pool is None or inspect.iscoroutinefunction(handler):
                self._run(job, handler, arguments)
            else:
                pool.submit(lambda: self._run(job, handler, arguments))
        except queue.Full:
            # A retry fails a call, but does not consume an observed event.
            job.retry("all its threads are stuck in handlers", None)

    def _forget_outdated_problem(self, job: Job) -> None:
        """Clears a profile's problem when it gets new settings, to be judged afresh."""
        name, settings = job.describe()["profile"], job.profile_settings()
        if self._settings.setdefault(name, hash(settings)) != hash(settings):
            self._settings[name] = hash(settings)
            job.report_problem(None)

    def _run(self, job: Job, handler: Handler, arguments: tuple[object, ...]) -> None:
        # The call may have been cancelled while it waited for a thread.
        if not job.is_wanted:
            return
        with _fail_job_on_error(job):
            result = handler(*arguments)
            # A plain function can return an awaitable too, as a decorator's often does.
            if inspect.isawaitable(result):
                task = self._event_loop.submit(_await_and_finish(job, result))
                # The entry must exist before the callback is added, because the
                # callback runs at once if the task is done already.
                self._tasks[job.id] = task
                task.add_done_callback(lambda _: self._tasks.pop(job.id, None))
            else:
                finish(job, result)


async def _await_and_finish(job: Job, result: Awaitable[object]) -> None:
    with _fail_job_on_error(job):
        finish(job, await result)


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
        if job.kind == "profile":
            job.report_problem(
                f"its on_profile handler raised {error_type}; see its log"
            )
        if job.kind in ("call", "invocation"):
            _fail(job, f"{error_type}: {error}")
        else:
            # An observed event has no caller, so this text goes to the log as well.
            _fail(job, error_type)
