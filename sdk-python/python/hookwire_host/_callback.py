"""Calls one of a plugin's callbacks in the way that Hermes would.

A callback gets only the arguments that its signature names, and may be sync or async.
A callback that hangs can hold only a bounded number of threads.
"""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from hookwire_host._errors import CallbackStuck

# A call that has run for this long counts as stuck, unless Hermes still waits for it.
STUCK_AFTER_SECONDS = 10.0
# Python cannot end a thread. So once a callback has this many stuck calls, further
# calls fail at once, until one of the stuck calls returns.
MAX_STUCK_CALLS = 8


class Callback:
    """A function that the plugin registered. Many threads may call it at once."""

    def __init__(self, hook: str, function: Callable[..., object]) -> None:
        if not callable(function):
            raise TypeError(f"the callback for {hook} cannot be called")
        function_name = getattr(function, "__name__", type(function).__name__)
        self.name = f"{function_name} on {hook}"
        self.function = function
        self._parameter_names = _parameter_names(function)
        # When each running call started, and whether it is awaited, by the id of its
        # thread. Each thread writes only its own key, so no lock is needed.
        self._running: dict[int, tuple[float, Callable[[], bool]]] = {}

    def __call__(
        self,
        arguments: Mapping[str, object],
        is_awaited: Callable[[], bool] = lambda: False,
    ) -> object:
        now = time.monotonic()
        if self._count_stuck_calls(now) >= MAX_STUCK_CALLS:
            raise CallbackStuck(
                f"{self.name} was not called, "
                f"as {MAX_STUCK_CALLS} earlier calls of it have not returned"
            )
        arguments = _only(self._parameter_names, arguments)

        thread_id = threading.get_ident()
        self._running[thread_id] = (now, is_awaited)
        try:
            return await_if_needed(self.function(**arguments))
        finally:
            del self._running[thread_id]

    def _count_stuck_calls(self, now: float) -> int:
        # Other threads add and remove entries meanwhile, so count in a copy.
        return sum(
            now - start >= STUCK_AFTER_SECONDS and not is_awaited()
            for start, is_awaited in self._running.copy().values()
        )


def accepted_by(
    function: Callable[..., object], keywords: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Returns the keyword arguments that the function's signature takes."""
    return _only(_parameter_names(function), keywords)


def _only(names: set[str] | None, keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    if names is None:
        return keywords
    return {name: value for name, value in keywords.items() if name in names}


def await_if_needed(result: object) -> object:
    """Waits for the result of an async function, and passes any other through.

    Each coroutine gets an event loop of its own, so one that blocks delays no other.
    """
    if not inspect.isawaitable(result):
        return result
    value, task_context = asyncio.run(_await_with_context(result))
    # A task runs in a copy of the context, but the session's next hook must see the
    # variables that the task set.
    for variable, variable_value in task_context.items():
        variable.set(variable_value)
    return value


async def _await_with_context(
    awaitable: Awaitable[object],
) -> tuple[object, contextvars.Context]:
    value = await awaitable
    return value, contextvars.copy_context()


def _parameter_names(function: Callable[..., object]) -> set[str] | None:
    """Returns the names that the function accepts, or None if it accepts any."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        # Some functions written in C have no signature.
        return None
    for parameter in parameters.values():
        if parameter.kind is inspect.Parameter.VAR_KEYWORD:
            return None
    return set(parameters)
