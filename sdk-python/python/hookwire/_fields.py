"""The descriptors with which the types in `hookwire.hooks` read their fields."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R", bound="Record")


class _HasFields(Protocol):
    def _field(self, name: str) -> object: ...


class Field(Generic[T]):
    """Reads the field of its own name, once for each instance."""

    def __init__(
        self, expected: str, types: tuple[type, ...], make: Callable[..., T]
    ) -> None:
        """`make` gives the value of one of `types`, or else the empty value."""
        self._expected = expected
        self._types = types
        self._make = make

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: _HasFields | None, _owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        found = instance._field(self._name)
        # `isinstance` would take a bool for an int.
        if found is not None and self._types and type(found) not in self._types:
            raise TypeError(f"the event's `{self._name}` is not {self._expected}")
        value = self._make() if found is None else self._make(found)
        vars(instance)[self._name] = value
        return value


class Record:
    """An object in a payload whose members are known."""

    def __init__(self, members: Mapping[str, object] | None = None) -> None:
        self._members = members or {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({json.dumps(self._members)})"

    def _field(self, name: str) -> object:
        return self._members.get(name)


def text_field() -> Field[str]:
    return Field("a string", (str,), str)


def integer_field() -> Field[int]:
    return Field("a whole number", (int,), int)


def number_field() -> Field[float]:
    return Field("a number", (int, float), float)


def boolean_field() -> Field[bool]:
    return Field("a boolean", (bool,), bool)


def object_field() -> Field[dict[str, Any]]:
    return Field("an object", (dict,), dict)


def list_field() -> Field[list[Any]]:
    return Field("a list", (list,), list)


def texts_field() -> Field[list[str]]:
    return Field("a list", (list,), list)


def any_field() -> Field[Any]:
    return Field("JSON", (), lambda value=None: value)


def record(of: type[R]) -> Field[R]:
    return Field("an object", (dict,), of)
