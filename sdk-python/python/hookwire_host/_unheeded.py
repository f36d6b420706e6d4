"""Directives that had no effect. Their plugin may be a guard that its operator believes to be in force."""

import logging
import threading
from collections import Counter

from hookwire import Event
from hookwire_host import _directives

log = logging.getLogger("hookwire")


class Unheeded:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def count(self, event: Event) -> None:
        with self._lock:
            self._counts[event.hook] += 1
            counts = ", ".join(f"{count} on {hook}" for hook, count in self._counts.items())
            could_decide = any(map(_directives.has_powers, self._counts))
            remedy = "give it `role: decide`" if could_decide else "a sidecar has no say there"
            problem = f"it returned directives that had no effect ({counts}); {remedy}"
            if self._counts[event.hook] == 1:
                log.warning(problem)
            event.report_problem(problem)
