"""The JSON forms of values that have none of their own. The native encoder calls this for them."""

import dataclasses
import datetime
import decimal
import enum
import os
import types
import uuid
from collections import deque
from collections.abc import Mapping


def simplify(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | deque):
        return list(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if dump := getattr(type(value), "model_dump", None):
            return dump(value)
    # Not its repr, which for a live client or store may hold credentials.
    return f"<{type(value).__name__}>"
