"""A bounded cache that is safe across threads, signal handlers and forks.

We keep our own because this package loads inside Hermes's environment, where it may
have no third-party dependencies. The standard library's `functools.lru_cache` only
memoizes a function, and offers no way to store or remove an entry.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """A map that evicts its least recently used key when it exceeds its capacity.

    Each cache registers a fork handler and is therefore never freed, so create caches
    only at startup.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # The least recently used key comes first.
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        # Hermes fires hooks from signal handlers, which can interrupt the thread that
        # holds the lock. So the lock must be reentrant.
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._replace_lock)

    def get(self, key: Hashable) -> Value | None:
        """Returns the key's value or None, and marks the key as recently used."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        self.update(key, lambda _: value)

    def update(self, key: Hashable, compute: Callable[[Value | None], Value]) -> None:
        """Atomically stores `compute(old)`, where `old` is None for a new key."""
        with self._lock:
            # Removing the key and inserting it again makes it the most recent.
            old = self._entries.pop(key, None)
            self._entries[key] = compute(old)
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)

    def pop(self, key: Hashable) -> Value | None:
        """Removes the key, and returns its value or None."""
        with self._lock:
            return self._entries.pop(key, None)

    def _replace_lock(self) -> None:
        # A thread that held the lock at the fork does not exist in the child, and
        # would never release it.
        self._lock = threading.RLock()
