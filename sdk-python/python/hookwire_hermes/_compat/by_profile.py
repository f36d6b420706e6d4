"""Keeps tools, commands and skills apart by profile where Hermes does not.

Hermes 0.19 has one table of each for the whole process, even in a gateway that serves
many profiles. So the bridge puts a mapping in each table's place, which shows every
profile Hermes's own entries and that profile's provisions (promise P5).
"""

import zlib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hookwire_hermes._compat.internals import find

# The profile whose provisions the bridge is adding or removing in this context.
_editing: ContextVar[str | None] = ContextVar("hookwire_editing", default=None)


def is_needed() -> bool:
    """Returns whether this Hermes has one plugin manager for all profiles."""
    return find("hermes_cli.plugins", "_plugin_managers_by_home") is None


@contextmanager
def editing(
    ctx: Any, profile: str, current_profile: Callable[[], str]
) -> Iterator[None]:
    """Makes what is registered or removed meanwhile count for `profile` alone."""
    if is_needed():
        _install(ctx._manager, current_profile)
    token = _editing.set(profile)
    try:
        yield
    finally:
        _editing.reset(token)


class _Table(MutableMapping[str, Any]):
    """Hermes's own entries, and beneath them those of the profile at work."""

    def __init__(self, own: dict[str, Any], current_profile: Callable[[], str]) -> None:
        self._own = own
        self._by_profile: dict[str, dict[str, Any]] = {}
        self._current_profile = current_profile

    def _provided(self) -> dict[str, Any]:
        return self._by_profile.get(_editing.get() or self._current_profile(), {})

    def _edited(self) -> dict[str, Any]:
        profile = _editing.get()
        if profile is None:
            return self._own
        return self._by_profile.setdefault(profile, {})

    def _merged(self) -> dict[str, Any]:
        return {**self._own, **self._provided(), **self._own}

    def __getitem__(self, name: str) -> Any:
        return self._own[name] if name in self._own else self._provided()[name]

    def __setitem__(self, name: str, entry: Any) -> None:
        self._edited()[name] = entry

    def __delitem__(self, name: str) -> None:
        self._edited().pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._merged())

    def __len__(self) -> int:
        return len(self._merged())

    # The inherited views look each name up again, which a reload may have removed.
    def items(self) -> Any:
        return self._merged().items()

    def values(self) -> Any:
        return self._merged().values()

    def clear(self) -> None:
        self._own.clear()


def _install(manager: Any, current_profile: Callable[[], str]) -> None:
    for name in ("_plugin_commands", "_plugin_skills"):
        if not isinstance(getattr(manager, name), _Table):
            setattr(manager, name, _Table(getattr(manager, name), current_profile))

    registry = find("tools.registry", "registry")
    if isinstance(registry._tools, _Table):
        return
    registry._tools = _Table(registry._tools, current_profile)

    # Hermes caches lists of tools by this counter, which so must differ by profile.
    def generation(self: Any) -> int:
        changes: int = vars(self)["_generation"]
        return changes << 32 | zlib.crc32(current_profile().encode())

    def count_change(self: Any, _: int) -> None:
        vars(self)["_generation"] += 1

    members = {"_generation": property(generation, count_change)}
    registry.__class__ = type(type(registry).__name__, (type(registry),), members)
