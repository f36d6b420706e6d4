"""Gives each event to the plugin's callbacks."""

import logging
import traceback
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from functools import partial
from typing import Any

from hookwire import Answer, Event, Gap
from hookwire._workers import Threads
from hookwire_host import _arguments, _callback, _directives
from hookwire_host._callback import Callback
from hookwire_host._errors import Stuck
from hookwire_host._sessions import SESSION_CLOSE, Closes, Contexts
from hookwire_host._unheeded import Unheeded

log = logging.getLogger("hookwire")


class Host:
    def __init__(self, callbacks: Mapping[str, Sequence[Callback]], expected: Collection[str]) -> None:
        self._callbacks, self._expected = callbacks, expected
        self._closes, self._contexts, self._unheeded = Closes(), Contexts(), Unheeded()
        # Enough that one is free even when every callback is stuck as often as it may be.
        self._observing = Threads(sum(map(len, callbacks.values())) * _callback.MAX_STUCK + 1)
        _arguments.prepare(callbacks)

    def decide(self, event: Event) -> Answer:
        """On one of many threads. The broker keeps the deadline."""
        if event.hook in self._expected and event.hook not in self._callbacks:
            raise LookupError(f"the plugin did not register {event.hook}; mend it, or take that out of its `hooks`")
        if not _directives.has_powers(event.hook):
            self._notify(event, is_waited_for=True)
            return Answer()
        arguments, answers, failures = _arguments.arguments(event), [], []
        for callback in self._callbacks.get(event.hook, ()):
            try:
                if answer := _directives.read(event.hook, self._call(callback, event, arguments)):
                    answers.append(answer)
            except BaseException as error:
                failures.append(error)
        merged = _directives.merge(event, arguments, answers)
        if merged.verdict == "block":
            _log(failures)  # A failure may be skipped, and must not take another callback's block with it.
        else:
            _raise_first(failures)
        return merged

    def observe(self, event: Event) -> None:
        """On the one thread that keeps observed events in order."""
        self._notify(event, is_waited_for=False)

    def note_gap(self, gap: Gap) -> None:
        log.warning("the plugin missed %s events: %s", gap.count or "an unknown number of", gap.reason)

    def _notify(self, event: Event, *, is_waited_for: bool) -> None:
        """Calls callbacks that have no say."""
        if event.hook not in self._callbacks or self._closes.is_second(event):
            return
        call = self._call if is_waited_for else self._call_or_leave
        failures = []
        for callback in self._callbacks[event.hook]:
            arguments = _arguments.arguments(event)  # Its own, as an earlier callback may still be running.
            try:
                returned = call(callback, event, arguments)
                edited = _directives.edited_args(event, arguments)
                if edited is not None or _directives.is_directive(event.hook, returned):
                    self._unheeded.count(event)
            except BaseException as error:
                failures.append(error)
        if event.hook == SESSION_CLOSE:
            self._contexts.forget(event.session_id)
        _raise_first(failures)

    def _call(self, callback: Callback, event: Event, arguments: dict[str, Any]) -> object:
        return self._contexts.run(event.session_id, partial(callback, arguments))

    def _call_or_leave(self, callback: Callback, event: Event, arguments: dict[str, Any]) -> object:
        """Leaves a callback that runs too long on its thread, so that later events go on."""
        outcome: futures.Future[object] = futures.Future()

        def run() -> None:
            try:
                outcome.set_result(self._call(callback, event, arguments))
            except BaseException as error:
                outcome.set_exception(error)

        self._observing.submit(run)
        if futures.wait([outcome], _callback.PATIENCE).done:
            return outcome.result()
        log.warning("%s has run for %g s; later events go on without it", callback.name, _callback.PATIENCE)
        outcome.add_done_callback(lambda it: _log([error] if (error := it.exception()) else []))
        raise Stuck(f"{callback.name} did not return in time")


def _raise_first(failures: Sequence[BaseException]) -> None:
    """The dispatcher logs the one that is raised."""
    if failures:
        _log(failures[1:])
        raise failures[0]


def _log(failures: Sequence[BaseException]) -> None:
    for error in failures:
        # Not the exception's own words, which may quote the payload.
        log.error("a callback raised\n%s%s", "".join(traceback.format_tb(error.__traceback__)), type(error).__name__)
