"""Registers the bridge's callbacks with Hermes.

A process has one `Bridge`, and so one connection to the broker. Hermes may have a
plugin manager for each profile, and may load the plugin into one manager repeatedly.
However often that happens, each hook that a manager fires reaches the bridge once.
"""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

from hookwire import Gateway
from hookwire_hermes import _labels
from hookwire_hermes._bridge import Bridge
from hookwire_hermes._compat import dispatcher, profiles, requests
from hookwire_hermes._payloads import REQUEST_MIDDLEWARE

log = logging.getLogger("hookwire")

# Profiles can load their plugins on different threads. This lock keeps them from making
# two bridges, from writing the marker file at once, and from adding a wrapper twice.
_registration_lock = threading.Lock()


def install(ctx: Any, *, bypass: bool) -> None:
    """Registers the bridge through `ctx`, which is Hermes's `PluginContext`."""
    with _registration_lock:
        bridge = shared_bridge(bypass)
        Registration(bridge, ctx).register()
    try:
        bridge.providers.add(ctx)
    except Exception:
        # The guards are in place, so this is no reason to block every tool.
        log.exception("cannot offer the tools, commands and skills of plugins")
    try:
        requests.patch_server()
    except Exception:
        log.exception("a request's traceparent will not reach traces")


@functools.cache
def shared_bridge(bypass: bool) -> Bridge:
    """Returns the bridge of this process, which the first call creates."""
    return Bridge(Gateway(labels=_labels.of_process()), bypass=bypass)


class Registration:
    """The bridge's callbacks in one plugin manager."""

    def __init__(self, bridge: Bridge, ctx: Any) -> None:
        self.bridge = bridge
        self._ctx = ctx
        self._manager = getattr(ctx, "_manager", ctx)
        # Versions of Hermes without middleware offer no way to check a tool's
        # arguments just before it runs.
        self._has_middleware = hasattr(ctx, "register_middleware")
        self._needs_execution_wrapper = self._has_middleware

    def register(self) -> None:
        """Registers every callback, and disables those of earlier registrations."""
        self._manager._hookwire_registration = self
        dispatcher.patch(self._manager, callback_module=__name__)
        for hook in dispatcher.known_hooks():
            self._ctx.register_hook(hook, self._make_callback(hook))
        if self._has_middleware:
            for kind in REQUEST_MIDDLEWARE:
                self._ctx.register_middleware(kind, self._make_callback(kind))
            self._ctx.register_middleware("llm_execution", self.bridge.call_model)

        # The marker tells `hookwire doctor` that the profile is guarded, so it comes
        # only after every callback is in place.
        profile = profiles.home_profile()
        marker_file = self.bridge.marker_file
        marker_file.add(profile)
        if hasattr(self._ctx, "on_unload"):
            self._ctx.on_unload(lambda: marker_file.remove(profile))

    def _make_callback(self, hook: str) -> Callable[..., object]:
        starts_tool_call = hook in ("tool_request", "pre_tool_call")

        # Hermes identifies a callback in its log by the function's name.
        def hookwire(**arguments: Any) -> object:
            if self._manager._hookwire_registration is not self:
                return None
            if starts_tool_call:
                return self._start_tool_call(hook, arguments)
            return self.bridge.handle(hook, arguments)

        return hookwire

    def _start_tool_call(self, hook: str, arguments: dict[str, Any]) -> object:
        if self._needs_execution_wrapper:
            self._register_execution_wrapper()
        if hook == "pre_tool_call":
            judge = dispatcher.Judgement(self.bridge.handle, hook, arguments)
            return dispatcher.run_after_other_plugins(judge)
        return self.bridge.handle(hook, arguments)

    def _register_execution_wrapper(self) -> None:
        """Adds the `tool_execution` middleware, at the first tool call.

        The wrapper that is registered last runs innermost, and by the first tool call
        every other plugin has loaded.
        """
        try:
            with _registration_lock:
                # A parallel tool call may have added the wrapper in the meantime.
                if self._needs_execution_wrapper:
                    self._ctx.register_middleware("tool_execution", self.bridge.execute)
                    self._needs_execution_wrapper = False
        except Exception:
            log.exception(
                "cannot check that tools run with the arguments that were judged"
            )
