"""Passes each event from the broker to the plugin's callbacks.

As in Hermes, a hook's callbacks run in the order of their registration, and one that
raises does not keep the others from running. The event still fails afterwards, so that
the broker can apply its failure policy.
"""

import logging
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent import futures
from typing import Any

from hookwire import Answer, Event, Gap
from hookwire._workers import ThreadPool
from hookwire_host import _arguments, _callback, _directives
from hookwire_host._callback import Callback
from hookwire_host._errors import CallbackStuck
from hookwire_host._ignored_directives import IgnoredDirectives
from hookwire_host._sessions import SESSION_CLOSING_HOOK, CloseDeduplicator
from hookwire_host._surroundings import Surroundings

log = logging.getLogger("hookwire")

# A way to call a callback for an event, with the given arguments.
Invoke = Callable[[Callback, Event, dict[str, Any]], object]


class CallbackRunner:
    """The sidecar's handlers: `decide`, `observe` and `on_gap`."""

    def __init__(
        self,
        callbacks: Mapping[str, Sequence[Callback]],
        expected_hooks: Collection[str],
        surroundings: Surroundings,
        dialect: str | None,
    ) -> None:
        """`expected_hooks` are the hooks that the plugin's configuration names."""
        self._dialect = dialect
        self._callbacks = callbacks
        self._expected_hooks = expected_hooks
        self._closes = CloseDeduplicator()
        self._surroundings = surroundings
        self._ignored_directives = IgnoredDirectives()
        # One thread stays free even if every callback is stuck as often as it may be.
        callback_count = sum(len(on_hook) for on_hook in callbacks.values())
        self._observer_pool = ThreadPool(callback_count * _callback.MAX_STUCK_CALLS + 1)
        _arguments.import_classes_for(callbacks)

    def decide(self, event: Event) -> Answer:
        """Answers a call. Calls run on many threads, and the broker times them out."""
        if event.hook in self._expected_hooks and event.hook not in self._callbacks:
            # The operator relies on this hook, so its absence must not count as allow.
            raise LookupError(
                f"the plugin did not register {event.hook}; "
                "fix the plugin, or take that hook out of its `hooks`"
            )
        if not _directives.is_supported(event.hook):
            # The plugin only tracks this hook: Hermes waits, but applies no answer.
            self._notify(event, self._invoke)
            return Answer()

        # The callbacks share one copy, so each sees earlier edits, as in Hermes.
        arguments = _arguments.from_event(event)
        answers = []
        errors = []
        for callback in self._callbacks.get(event.hook, ()):
            try:
                returned = self._invoke(callback, event, arguments)
                answer = self._parse(event.hook, returned)
                if answer is not None:
                    answers.append(answer)
            except BaseException as error:
                errors.append(error)

        merged = _directives.merge(event, arguments, answers)
        if merged.verdict == "block":
            # The broker skips a failed plugin that fails open. So raising here could
            # lose one callback's block because of another callback's error.
            for error_to_log in errors:
                _log_error(error_to_log)
        else:
            _raise_first(errors)
        return merged

    def observe(self, event: Event) -> None:
        """Handles an observed event, on the one thread that keeps events in order."""
        self._notify(event, self._invoke_with_timeout)

    def on_gap(self, gap: Gap) -> None:
        """Logs a gap, since Hermes has no hook that could tell the plugin."""
        count = gap.count or "an unknown number of"
        log.warning("the plugin missed %s events: %s", count, gap.reason)

    def _notify(self, event: Event, invoke: Invoke) -> None:
        """Calls the callbacks for an event on which their directives have no effect."""
        if event.hook not in self._callbacks or self._closes.is_duplicate(event):
            return
        errors = []
        for callback in self._callbacks[event.hook]:
            # Each callback gets its own copy, as an earlier one may still be running.
            arguments = _arguments.from_event(event)
            try:
                returned = invoke(callback, event, arguments)
                edited_args = _directives.edited_args(event, arguments)
                has_edited = edited_args is not None
                if has_edited or self._is_directive(event.hook, returned):
                    self._ignored_directives.report(event)
            except BaseException as error:
                errors.append(error)
        if event.hook == SESSION_CLOSING_HOOK:
            self._surroundings.sessions.forget(event.session_id)
        _raise_first(errors)

    def _parse(self, hook: str, returned: object) -> Answer | None:
        if self._dialect is None:
            return _directives.parse(hook, returned)
        return _directives.parse_as_hermes(hook, returned, self._dialect)

    def _is_directive(self, hook: str, returned: object) -> bool:
        if self._dialect is None:
            return _directives.is_directive(hook, returned)
        is_supported = _directives.is_supported(hook)
        return is_supported and self._parse(hook, returned) not in (None, Answer())

    def _invoke(
        self, callback: Callback, event: Event, arguments: dict[str, Any]
    ) -> object:
        """Calls a callback on this thread, in the surroundings of its event."""

        def is_awaited() -> bool:
            return event._job.kind == "call" and event._job.is_wanted

        return self._surroundings.run(event, lambda: callback(arguments, is_awaited))

    def _invoke_with_timeout(
        self, callback: Callback, event: Event, arguments: dict[str, Any]
    ) -> object:
        """Calls a callback on another thread, and stops waiting if it gets stuck.

        Observed events run one at a time, so a stuck callback would hold up the rest.
        """
        future: futures.Future[object] = futures.Future()

        def run() -> None:
            try:
                future.set_result(self._invoke(callback, event, arguments))
            except BaseException as error:
                future.set_exception(error)

        self._observer_pool.submit(run)
        # `future.result(timeout)` would not tell a timeout from the callback's own
        # TimeoutError.
        timeout = _callback.STUCK_AFTER_SECONDS
        if futures.wait([future], timeout).done:
            return future.result()

        log.warning(
            "%s has run for %g s; later events go on without it", callback.name, timeout
        )
        future.add_done_callback(_log_late_error)
        raise CallbackStuck(f"{callback.name} did not return in time")


def _raise_first(errors: Sequence[BaseException]) -> None:
    """Raises the first error, if any, for the dispatcher to log, and logs the rest."""
    if not errors:
        return
    for error in errors[1:]:
        _log_error(error)
    raise errors[0]


def _log_late_error(future: futures.Future[object]) -> None:
    error = future.exception()
    if error is not None:
        _log_error(error)


def _log_error(error: BaseException) -> None:
    # The exception's message may quote the payload, so it must stay out of the log.
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("a callback raised\n%s%s", stack, type(error).__name__)
