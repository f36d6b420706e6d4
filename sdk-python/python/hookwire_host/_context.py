"""The `ctx` that a plugin's `register` is given."""

import os
from collections.abc import Callable, Collection
from typing import NoReturn

from hookwire_host._arguments import LeftInHermes
from hookwire_host._callback import Callback
from hookwire_host._errors import CannotLoad, NotInSidecar
from hookwire_host._manifest import Manifest

REQUEST_MIDDLEWARE = ("tool_request", "llm_request")


class PluginContext:
    """Its methods and their parameters bear Hermes's names, as plugins pass arguments by keyword too."""

    def __init__(self, manifest: Manifest, ignore: Collection[str]) -> None:
        self.manifest = manifest
        self.profile_name = os.environ.get("HOOKWIRE_PROFILE", "default")
        self.llm = LeftInHermes("ctx.llm")
        self.callbacks: dict[str, list[Callback]] = {}
        self._ignore = ignore
        self._ignored: set[str] = set()
        self._wrappers: set[str] = set()
        self._is_registering = True

    def register_hook(self, hook_name: str, callback: Callable[..., object]) -> None:
        if hook_name in self._ignore:
            self._ignored.add(f"hook {hook_name}")
        elif not self._is_registering:
            raise NotInSidecar(f"registering {hook_name} after `register` has returned")
        elif not isinstance(hook_name, str):
            raise TypeError("a hook's name must be a string")
        else:
            self.callbacks.setdefault(hook_name, []).append(Callback(hook_name, callback))

    def register_middleware(self, kind: str, callback: Callable[..., object]) -> None:
        if kind in self._ignore:
            self._ignored.add(f"middleware {kind}")
        elif kind in REQUEST_MIDDLEWARE or not self._is_registering:
            self.register_hook(kind, callback)
        else:
            # Refused once `register` is over, where the plugin cannot catch the refusal.
            self._wrappers.add(kind)

    def __getattr__(self, method: str) -> Callable[..., None]:
        """Accepts and ignores every other `register_*`, those of later versions of Hermes included."""
        if not method.startswith("register_"):
            raise AttributeError(f"a plugin's context has no `{method}` in a sidecar")
        kind = method.removeprefix("register_")

        def ignore(*args: object, **kwargs: object) -> None:
            subject = kwargs.get("name") or next(iter([*args, *kwargs.values()]), None)
            name = subject if isinstance(subject, str) else type(subject).__name__
            if self._is_registering:
                self._ignored.add(f"command /{name.lstrip('/')}" if kind == "command" else f"{kind} {name}")

        return ignore

    def dispatch_tool(self, *_: object, **__: object) -> NoReturn:
        raise NotInSidecar("ctx.dispatch_tool")

    def inject_message(self, *_: object, **__: object) -> NoReturn:
        raise NotInSidecar("ctx.inject_message")

    def close_registration(self) -> None:
        self._is_registering = False
        if wrappers := ", ".join(sorted(self._wrappers)):
            raise CannotLoad(
                f"it registers {wrappers} middleware, which cannot run in a sidecar and may be a gate; "
                f"leave it in Hermes, or add `ignore: [{wrappers}]` to run it without"
            )

    def registration(self) -> tuple[list[str], list[str]]:
        """The hooks that it registered, and what is ignored."""
        return list(self.callbacks), sorted(self._ignored)
