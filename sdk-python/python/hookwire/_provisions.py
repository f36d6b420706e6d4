"""The tools, commands and skills that a plugin offers, and their handlers."""

from collections.abc import Callable, Mapping
from typing import Any

from hookwire._event import Event
from hookwire._native import encode

Invoker = Callable[[Event], object]


class Provisions:
    """Collects the protocol's message of this name, which lists its fields."""

    def __init__(self, *, host_name: str = "", host_id: str = "") -> None:
        self._names = {"host_name": host_name, "host_id": host_id}
        # The fields of each provision, by its kind and name.
        self._declared: dict[tuple[str, str], dict[str, Any]] = {}
        self.handlers: dict[tuple[str, str], Invoker] = {}

    def __contains__(self, kind_and_name: tuple[str, str]) -> bool:
        return kind_and_name in self._declared

    def add(
        self, kind: str, name: str, handler: Invoker | None, **fields: str | bool
    ) -> None:
        """Adds a "tool", "command", "subcommand" or "skill", or replaces one."""
        if not isinstance(name, str):
            raise TypeError(f"a {kind}'s name must be a string")
        self._declared[kind, name] = {"name": name, **fields}
        if handler is not None:
            self.handlers[kind, name] = handler

    def message(self) -> dict[str, Any]:
        """Returns what is declared to the broker."""
        message: dict[str, Any] = dict(self._names)
        for (kind, _), fields in self._declared.items():
            message.setdefault(f"{kind}s", []).append(fields)
        return message


def json_text(value: Mapping[str, Any]) -> str:
    """Returns an object as the protocol has it in a field such as `schema`."""
    return encode(value).decode()
