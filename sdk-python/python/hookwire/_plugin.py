"""`Plugin`, which collects a plugin's handlers and serves the broker with them."""

import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from hookwire._answer import Answer
from hookwire._event import Event, Gap, Profile
from hookwire._handlers import MAX_CONCURRENT_CALLS, Handler, Handlers
from hookwire._native import Stop
from hookwire._provisions import Provisions, json_text

# With type variables, a decorated function keeps its own exact type. A handler may
# take `Event`, or the type of its own hook.
Decider = TypeVar(
    "Decider", bound=Callable[[Any], Answer | Awaitable[Answer | None] | None]
)
Observer = TypeVar("Observer", bound=Callable[[Any], object])
GapHandler = TypeVar("GapHandler", bound=Callable[[Gap], object])
ProfileHandler = TypeVar("ProfileHandler", bound=Callable[[Profile], object])
DrainHandler = TypeVar("DrainHandler", bound=Callable[[], object])
AnyHandler = TypeVar("AnyHandler", bound=Callable[..., object])


class Plugin:
    """A set of handlers, at most one to decide and one to observe each hook.

    The broker's configuration says which handlers are called, and in which role. Each
    handler may be sync or async. Calls run concurrently, while observed events run one
    at a time and in order. A handler that raises fails that one event.

    A plugin may also offer tools, commands and skills, of which a host gets the kinds
    that the configuration's `provides` grants.
    """

    def __init__(
        self,
        *,
        max_concurrent_calls: int = MAX_CONCURRENT_CALLS,
        observe_profiles_concurrently: bool = False,
    ) -> None:
        """With `observe_profiles_concurrently`, order holds within each profile."""
        if max_concurrent_calls < 1:
            raise ValueError("max_concurrent_calls must be at least 1")
        self._handlers = Handlers(
            max_concurrent_calls=max_concurrent_calls,
            observe_profiles_concurrently=observe_profiles_concurrently,
        )

    def decide(self, hook: str) -> Callable[[Decider], Decider]:
        """Returns a decorator for the handler that answers calls on `hook`.

        The hook "*" stands for all hooks that have no handler of their own. A call
        that finds no handler fails.
        """
        return _handler_decorator(self._handlers.deciders, hook)

    def observe(self, hook: str) -> Callable[[Observer], Observer]:
        """Returns a decorator for the handler that observes the events of `hook`.

        The hook "*" stands for all hooks that have no handler of their own. An event
        is acknowledged when the handler returns. To get the event again later, raise
        `Retry`.
        """
        return _handler_decorator(self._handlers.observers, hook)

    def on_gap(self, handler: GapHandler) -> GapHandler:
        """Decorates the handler that is told when observed events are missing.

        Without such a handler, gaps are logged. The handler may raise `Retry`.
        """
        self._handlers.notices["gap"] = handler
        return handler

    def on_profile(self, handler: ProfileHandler) -> ProfileHandler:
        """Decorates the handler that gets each profile before its first event.

        Events wait for the handler, which may get the same profile more than once. If
        the handler raises, the plugin has a problem until it gets other settings.
        """
        self._handlers.notices["profile"] = handler
        return handler

    def on_profile_removed(self, handler: ProfileHandler) -> ProfileHandler:
        """Decorates the handler that gets each profile that the broker takes away."""
        self._handlers.notices["profile_removed"] = handler
        return handler

    def on_drain(self, handler: DrainHandler) -> DrainHandler:
        """Decorates the handler that runs after the last observed event."""
        self._handlers.notices["drain"] = handler
        return handler

    def tool(
        self, name: str, description: str, parameters: Mapping[str, Any] | None = None
    ) -> Callable[[Observer], Observer]:
        """Returns a decorator for the handler of a tool that the model may call.

        `parameters` is the JSON Schema of `event.args`. The model reads what the
        handler returns or raises: a string as it is, and any other value as JSON.
        """
        if parameters is None:
            parameters = {"type": "object", "properties": {}}
        schema = json_text({"description": description, "parameters": parameters})
        return self._provision_decorator("tool", name, schema=schema)

    def command(
        self, name: str, description: str, *, args_hint: str = ""
    ) -> Callable[[Observer], Observer]:
        """Returns a decorator for the handler of the slash command `/name`.

        `event.payload["text"]` has what follows the name. The human reads the string
        that the handler returns.
        """
        return self._provision_decorator(
            "command", name, description=description, args_hint=args_hint
        )

    def subcommand(self, name: str, description: str) -> Callable[[Observer], Observer]:
        """Returns a decorator for the handler of a subcommand, as in `hermes NAME`.

        `event.payload["argv"]` lists the words that follow. The handler returns the
        text to print, or a dict with any of `stdout`, `stderr` and `exit_code`.
        """
        return self._provision_decorator("subcommand", name, description=description)

    def skill(self, name: str, description: str, content: str) -> None:
        """Offers instructions that the model may look up: the text of a SKILL.md."""
        self._provide("skill", name, None, description=description, content=content)

    def _provision_decorator(
        self, kind: str, name: str, **fields: str
    ) -> Callable[[Observer], Observer]:
        def register(handler: Observer) -> Observer:
            self._provide(kind, name, handler, **fields)
            return handler

        return register

    def _provide(
        self,
        kind: str,
        name: str,
        handler: Callable[[Event], object] | None,
        **fields: str,
    ) -> None:
        if self._handlers.provisions is None:
            self._handlers.provisions = Provisions()
        if (kind, name) in self._handlers.provisions:
            raise ValueError(f"there is a {kind} called {name} already; rename one")
        self._handlers.provisions.add(kind, name, handler, **fields)

    def run(self) -> None:
        """Serves the broker until it drains the plugin or a signal ends the process.

        At SIGTERM or SIGINT, a plugin that no broker has launched asks to be drained,
        and takes up to 10 seconds to finish what it has. A second signal ends that
        wait. SIGTERM then raises SystemExit, and SIGINT raises KeyboardInterrupt.
        """
        # The dispatcher imports asyncio, which a gateway should not have to wait for.
        from hookwire._dispatch import Dispatcher

        stop = Stop()
        ending: BaseException = SystemExit(0)

        def handle_signal(number: int, _: object) -> None:
            nonlocal ending
            ending = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(0)
            if stop.is_requested:
                raise ending
            stop.request()

        # Only the main thread may set a signal handler. Without this one, SIGTERM would
        # end the process before the plugin's `atexit` functions ran.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handle_signal)
            # A program that ignores or handles SIGINT itself keeps doing so.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, handle_signal)
        line_buffer_stdout()
        try:
            Dispatcher(self._handlers).serve(stop=stop)
        except ConnectionError as error:
            sys.exit(str(error))
        finally:
            if signal.getsignal(signal.SIGINT) is handle_signal:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            was_signalled = stop.is_requested
            # Whatever the program does from here on, one SIGTERM is enough to end it.
            stop.request()
        if was_signalled:
            raise ending


def line_buffer_stdout() -> None:
    """Makes each printed line reach the broker's log at once.

    A sidecar's stdout is a pipe, which Python would otherwise write in large blocks.
    """
    # A program may have replaced stdout with an object that lacks this method.
    reconfigure = getattr(sys.stdout, "reconfigure", None)
    if reconfigure is not None:
        reconfigure(line_buffering=True)


def _handler_decorator(
    handlers: dict[str, Handler], hook: str
) -> Callable[[AnyHandler], AnyHandler]:
    """Returns a decorator that stores its function in `handlers` under `hook`."""
    # A bare `@plugin.decide` passes the function here, and would register nothing.
    if not isinstance(hook, str):
        raise TypeError('name the hook, as in @plugin.decide("pre_tool_call")')

    def register(handler: AnyHandler) -> AnyHandler:
        if hook in handlers:
            raise ValueError(
                f"{hook} has a handler already, and a second would replace it; "
                "call one from the other"
            )
        handlers[hook] = handler
        return handler

    return register
