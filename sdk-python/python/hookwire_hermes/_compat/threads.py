"""Lets one thread work for the session of another, and lets Hermes interrupt it."""

import contextvars
import functools
import threading
from collections.abc import Callable
from typing import Any

from hookwire_hermes._compat.internals import find

Work = Callable[[], object]


class SavedContext:
    """A thread's context variables, and the prompts by which it reaches its human."""

    def __init__(self) -> None:
        of_hermes = find("tools.thread_context", "propagate_context_to_thread")
        propagate: Any = of_hermes or _with_copy_of_context
        # Hermes's function binds one call to a copy of the context. Binding that very
        # function gives a new copy for each later call.
        self._bind: Callable[[Work], Work] = propagate(propagate)
        # Only one thread at a time can be in a context.
        self._lock = threading.Lock()

    def run(self, work: Work) -> object:
        """Calls `work` on this thread, as if on the thread that was saved."""
        with self._lock:
            bound = self._bind(work)
        return bound()


def is_interrupted() -> bool:
    """Returns whether the user has stopped the work of this thread."""
    return bool(find("tools.interrupt", "is_interrupted")())


def set_interrupted(thread_id: int, *, is_on: bool) -> None:
    """Tells the tools on a thread to stop, or takes that back."""
    find("tools.interrupt", "set_interrupt")(is_on, thread_id)


def _with_copy_of_context(function: Callable[..., object]) -> Callable[..., object]:
    return functools.partial(contextvars.copy_context().run, function)
