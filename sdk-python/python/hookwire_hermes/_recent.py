"""A bounded memory."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """A map for many threads that forgets its least recently used keys."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        # Reentrant, because Hermes fires hooks from signal handlers.
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def update(self, key: Hashable, change: Callable[[Value | None], Value]) -> None:
        with self._lock:
            self._values[key] = change(self._values.pop(key, None))
            if len(self._values) > self._limit:
                self._values.popitem(last=False)

    def put(self, key: Hashable, value: Value) -> None:
        self.update(key, lambda _: value)

    def pop(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._values.pop(key, None)

    def _renew_lock(self) -> None:
        """A thread that held it at a fork does not exist in the child."""
        self._lock = threading.RLock()
