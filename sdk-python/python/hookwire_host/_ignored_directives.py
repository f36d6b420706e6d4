"""Tells the operator about directives that had no effect.

A plugin that only observes may still return a block. Such a plugin may be a guard that
its operator believes to be in force, so the directive is never dropped silently.
"""

import logging
import threading
from collections import Counter

from hookwire import Event
from hookwire_host import _directives

log = logging.getLogger("hookwire")


class IgnoredDirectives:
    """Counts the ignored directives on each hook."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def report(self, event: Event) -> None:
        """Shows the new count in `hookwire status`, and logs each hook's first."""
        # The lock also covers the report, so an older count cannot replace a newer one.
        with self._lock:
            self._counts[event.hook] += 1
            problem = self._describe_problem()
            if self._counts[event.hook] == 1:
                log.warning(problem)
            event.report_problem(problem)

    def _describe_problem(self) -> str:
        counts = ", ".join(f"{count} on {hook}" for hook, count in self._counts.items())
        if any(_directives.is_supported(hook) for hook in self._counts):
            remedy = "give it `role: decide`"
        else:
            remedy = "a sidecar cannot change what Hermes does there"
        return f"it returned directives that had no effect ({counts}); {remedy}"
