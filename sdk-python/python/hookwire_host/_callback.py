"""One function that a plugin registered, called as Hermes calls it."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Mapping

from hookwire_host._errors import Stuck

PATIENCE = 10.0
"""The seconds after which a callback counts as stuck."""
MAX_STUCK = 8
"""Python cannot end a thread, so a callback that is stuck this many times over is not called until one returns."""


class Callback:
    def __init__(self, hook: str, function: Callable[..., object]) -> None:
        if not callable(function):
            raise TypeError(f"the callback for {hook} cannot be called")
        self.name = f"{getattr(function, '__name__', type(function).__name__)} on {hook}"
        self._function, self._parameters = function, _parameters(function)
        self._running_since: dict[int, float] = {}

    def __call__(self, arguments: Mapping[str, object]) -> object:
        now, thread = time.monotonic(), threading.get_ident()
        if sum(now - since >= PATIENCE for since in self._running_since.copy().values()) >= MAX_STUCK:
            raise Stuck(f"{self.name} was not called, as {MAX_STUCK} earlier calls of it have not returned")
        if self._parameters is not None:
            arguments = {name: value for name, value in arguments.items() if name in self._parameters}
        self._running_since[thread] = now
        try:
            return resolve(self._function(**arguments))
        finally:
            del self._running_since[thread]


def resolve(result: object) -> object:
    """Awaits a coroutine, on a loop of its own so that one that blocks holds up no other."""
    if not inspect.isawaitable(result):
        return result
    result, context = asyncio.run(_with_context(result))
    # A task works on a copy of the context, and what it set there is meant for the next hook.
    for variable, value in context.items():
        variable.set(value)
    return result


async def _with_context(result: Awaitable[object]) -> tuple[object, contextvars.Context]:
    return await result, contextvars.copy_context()


def _parameters(function: Callable[..., object]) -> set[str] | None:
    """The keyword arguments that it takes, or None if it takes any."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some functions written in C have no signature.
        return None
    return None if any(it.kind is it.VAR_KEYWORD for it in parameters.values()) else set(parameters)
