"""A plugin: handlers by hook."""

import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from hookwire._answer import Answer
from hookwire._event import Event, Gap

Decider = TypeVar("Decider", bound=Callable[[Event], Answer | Awaitable[Answer | None] | None])
Observer = TypeVar("Observer", bound=Callable[[Event], object])
GapHandler = TypeVar("GapHandler", bound=Callable[[Gap], object])
AnyHandler = TypeVar("AnyHandler", bound=Callable[..., object])


class Plugin:
    """The broker's configuration says which handlers are called, and with what powers. Each may be sync or async.

    Calls run concurrently. Observed events run one at a time, in order. A handler that raises fails that one event.
    """

    def __init__(self) -> None:
        self._deciders: dict[str, Callable[[Any], object]] = {}
        self._observers: dict[str, Callable[[Any], object]] = {}
        self._gaps: Callable[[Gap], object] | None = None

    def decide(self, hook: str) -> Callable[[Decider], Decider]:
        """Answers calls on a hook, or with "*" on all others. A call that finds no handler fails."""
        return _registrar(self._deciders, hook)

    def observe(self, hook: str) -> Callable[[Observer], Observer]:
        """Sees observed events of a hook, or with "*" of all others. Each is acknowledged when the handler returns."""
        return _registrar(self._observers, hook)

    def on_gap(self, handler: GapHandler) -> GapHandler:
        """Hears of observed events that are missing. By default a gap is logged."""
        self._gaps = handler
        return handler

    def run(self) -> None:
        """Serves the broker that launched this process, until it drains the plugin or a signal comes."""
        # Imported here, so that a gateway does not pay for asyncio.
        from hookwire._dispatch import Dispatcher

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(line_buffering=True)  # It is a pipe to the broker's log.
        try:
            Dispatcher(self._deciders, self._observers, self._gaps).serve()
        except ConnectionError as error:
            sys.exit(str(error))


def _registrar(handlers: dict[str, Callable[[Any], object]], hook: str) -> Callable[[AnyHandler], AnyHandler]:
    if not isinstance(hook, str):
        raise TypeError('name the hook, as in @plugin.decide("pre_tool_call")')

    def register(handler: AnyHandler) -> AnyHandler:
        if hook in handlers:
            raise ValueError(f"{hook} has a handler already, and a second would replace it; call one from the other")
        handlers[hook] = handler
        return handler

    return register
