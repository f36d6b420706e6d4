"""Converts Python values that have no JSON form into values that have one.

The native encoder (src/encode.rs) imports `simplify` by name, and calls it for each
value of a type that the encoder does not know. No object is ever sent as its `repr`.
"""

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
    """Converts the outermost layer of `value`. The encoder handles what is inside."""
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

    # `is_dataclass` is also true of the class itself, which has no values to send.
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            return {field.name: getattr(value, field.name) for field in fields}
        # A Pydantic model is recognised by its method, as Pydantic may not be there.
        model_dump = getattr(type(value), "model_dump", None)
        if model_dump:
            return model_dump(value)

    # The `repr` of a live client or store may hold credentials, so send only the type.
    return f"<{type(value).__name__}>"
