"""The `ctx` that a plugin's `register` function receives in place of Hermes's own.

Each member of Hermes's context is treated in one of three ways:

- Hooks, request middleware and settings work as they do in Hermes. So do tools,
  commands, skills and callbacks, as far as the configuration grants them.
- Other registrations, such as providers, are ignored and reported.
- Whatever needs Hermes's own process raises `NotInSidecar` when it is used.

Middleware that wraps execution may be a guard, so it is never dropped silently. The
plugin fails to load unless the configuration lists that middleware under `ignore`.
"""

import asyncio
import atexit
import functools
import os
from collections.abc import Callable, Collection, Coroutine, Mapping
from pathlib import Path
from typing import Any

from hookwire import HostError
from hookwire._dispatch import Registration
from hookwire._host import call_back
from hookwire._provisions import Provisions
from hookwire_hermes._payloads import REQUEST_MIDDLEWARE
from hookwire_host import _settings
from hookwire_host._callback import Callback
from hookwire_host._errors import LoadError, NotInSidecar, UnavailableObject
from hookwire_host._llm import CallBack, Llm
from hookwire_host._manifest import Manifest
from hookwire_host._provider import Provider
from hookwire_host._surroundings import Surroundings


class PluginContext(Provider):
    """Collects what a plugin registers.

    Plugins also pass arguments by keyword, so methods and their parameters must keep
    the names that they have in Hermes.
    """

    def __init__(
        self, manifest: Manifest, ignore: Collection[str], surroundings: Surroundings
    ) -> None:
        """`ignore` names the hooks and kinds of middleware to leave out."""
        self.plugin_id = plugin_id(manifest)
        provisions = Provisions(host_name=str(manifest.name), host_id=self.plugin_id)
        super().__init__(provisions, surroundings)
        self.manifest = manifest
        self.profile_name = os.environ.get("HOOKWIRE_PROFILE", "default")
        # How callbacks travel, which differs in the process of a subcommand.
        self.call_back: CallBack = self._call_back_about_event
        self.llm = Llm(lambda kind, arguments: self.call_back(kind, arguments))
        self.platform_actions = UnavailableObject("ctx.platform_actions")
        self.subagent_lifecycle = UnavailableObject("ctx.subagent_lifecycle")
        self.call_mcp = UnavailableObject("ctx.call_mcp")
        self.current_cron_execution = UnavailableObject("ctx.current_cron_execution")

        # Each hook's callbacks, in the order of their registration.
        self.callbacks: dict[str, list[Callback]] = {}
        self._names_to_ignore = ignore
        self._ignored_registrations: set[str] = set()
        self._unsupported_middleware: set[str] = set()

    # Registration

    def register_hook(self, hook_name: str, callback: Callable[..., object]) -> None:
        if hook_name in self._names_to_ignore:
            self._ignored_registrations.add(f"hook {hook_name}")
            return
        if not self._is_registering:
            # The broker is told the plugin's hooks only once, when the sidecar starts.
            raise NotInSidecar(f"registering {hook_name} after `register` has returned")
        if not isinstance(hook_name, str):
            raise TypeError("a hook's name must be a string")
        self.callbacks.setdefault(hook_name, []).append(Callback(hook_name, callback))

    def register_middleware(self, kind: str, callback: Callable[..., object]) -> None:
        if kind in self._names_to_ignore:
            self._ignored_registrations.add(f"middleware {kind}")
        elif kind in REQUEST_MIDDLEWARE or not self._is_registering:
            # `register_hook` also raises the error for a registration that is too late.
            self.register_hook(kind, callback)
        else:
            # The plugin could catch an error raised here, and load without its guard.
            # So `close_registration` raises the error instead.
            self._unsupported_middleware.add(kind)

    def subscribe(self, event: str, callback: Callable[..., object]) -> None:
        self._ignored_registrations.add(f"subscription {event}")

    def __getattr__(self, method: str) -> Callable[..., None]:
        """Accepts and ignores every other `register_*`, even a future version's."""
        if not method.startswith("register_"):
            raise AttributeError(f"a plugin's context has no `{method}` in a sidecar")
        kind = method.removeprefix("register_")

        def ignore_registration(*args: object, **kwargs: object) -> None:
            if self._is_registering:
                description = _describe_registration(kind, args, kwargs)
                self._ignored_registrations.add(description)

        return ignore_registration

    # Settings and state

    def get_config(self, key: str, default: Any = None) -> Any:
        """Reads a dotted key from Hermes's `plugins.entries.ID.settings`.

        As in Hermes, the older section `config` is the fallback.
        """
        for section in ("settings", "config"):
            value = _settings.lookup(
                "entries", self.plugin_id, section, *key.split(".")
            )
            if value is not _settings.MISSING:
                return value
        return default

    def set_config(self, key: str, value: Any) -> None:
        save_setting = _settings.import_from_hermes(
            "hermes_cli.plugins_state",
            "save_plugin_setting",
            needed_by="ctx.set_config",
        )
        save_setting(self.plugin_id, tuple(key.split(".")), value)

    @functools.cached_property
    def state(self) -> Any:
        state_class = _settings.import_from_hermes(
            "hermes_cli.plugins_state", "PluginState", needed_by="ctx.state"
        )
        return state_class(self.plugin_id)

    def has_capability(self, capability: str) -> bool:
        is_granted = _settings.import_from_hermes(
            "hermes_cli.plugin_capabilities",
            "plugin_capability_granted",
            needed_by="ctx.has_capability",
        )
        return bool(is_granted(self.plugin_id, capability))

    # The process, and other plugins

    def on_unload(self, callback: Callable[[], None]) -> None:
        """Runs the callback at exit, which is the only time a sidecar unloads."""
        atexit.register(callback)

    def spawn_task(
        self, coro: Coroutine[Any, Any, Any], *, name: str | None = None
    ) -> asyncio.Task[Any]:
        return asyncio.get_running_loop().create_task(coro, name=name)

    def has_plugin(self, plugin_id: str) -> bool:
        """Returns True only for the plugin itself, as a sidecar holds no other."""
        return plugin_id in (self.plugin_id, self.manifest.name)

    def emit(self, event: str, payload: dict[str, Any] | None = None) -> int:
        """Returns how many plugins received the event, which in a sidecar is none."""
        return 0

    # Callbacks

    def dispatch_tool(self, tool_name: str, args: object, **kwargs: object) -> Any:
        task_id = str(kwargs.get("task_id") or "")
        arguments = {"name": tool_name, "args": args, "task_id": task_id}
        return self.call_back("dispatch_tool", arguments)

    def inject_message(self, content: str, role: str = "user", **chat: object) -> bool:
        arguments = {"content": content, "role": role, "session_key": None, **chat}
        return bool(self.call_back("inject_message", arguments))

    def _call_back_about_event(self, kind: str, arguments: Mapping[str, Any]) -> Any:
        event = self.surroundings.event()
        if event is None:
            raise HostError(f"ctx.{kind} has no Hermes to ask before the first event")
        return call_back(event._job, kind, arguments)

    # Methods for the sidecar itself, which Hermes's context does not have

    def close_registration(self) -> None:
        """Ends registration. Raises `LoadError` if the plugin cannot run here."""
        self._is_registering = False
        self.surroundings.sessions.start_from_here()
        kinds = ", ".join(sorted(self._unsupported_middleware))
        if kinds:
            raise LoadError(
                f"it registers {kinds} middleware, which cannot run in a sidecar and "
                f"may be a guard; leave it in Hermes, or add `ignore: [{kinds}]` to "
                "run it without"
            )

    def registration(self) -> Registration:
        """Returns what the plugin registered, for the broker."""
        return Registration(
            hooks=list(self.callbacks), ignored=sorted(self._ignored_registrations)
        )


def _describe_registration(
    kind: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> str:
    """Describes an ignored registration for `hookwire status`, as in "platform irc"."""
    # Each `register_*` method has its own signature. What is being registered is the
    # argument `name` if there is one, and otherwise the first argument.
    subject = kwargs.get("name")
    if not subject:
        values = [*args, *kwargs.values()]
        subject = values[0] if values else None
    name = subject if isinstance(subject, str) else type(subject).__name__
    return f"{kind} {name}"


def plugin_id(manifest: Manifest) -> str:
    """Returns the id under which Hermes keeps the plugin's settings and state.

    The id is `category/folder` for a plugin in a category, the entry point's name for
    an installed package, and otherwise the name in the manifest.
    """
    folder = Path(manifest.path)
    if manifest.source == "user":
        category = folder.parent
        if category.parent == _settings.hermes_home() / "plugins":
            return f"{category.name}/{folder.name}"
    if "/" in manifest.key or manifest.source == "entrypoint":
        return manifest.key
    return str(manifest.name)
