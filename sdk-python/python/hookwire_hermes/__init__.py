"""The Hermes plugin that sends each hook through the hookwire broker.

It is a package of its own so that it can be imported even when `hookwire` cannot. Hermes only logs a plugin that
fails to load, and would then run every tool unguarded.
"""

import contextlib
import logging
import os
from typing import Any

log = logging.getLogger("hookwire")


def register(ctx: Any) -> None:
    """Hermes's entry point. It never raises, and may run more than once in a process."""
    bypass = os.environ.get("HOOKWIRE_BYPASS") == "1"
    if bypass:
        log.warning("HOOKWIRE_BYPASS=1: calls go on unguarded whenever the broker is down")
    try:
        from hookwire_hermes._bridge import install

        install(ctx, bypass=bypass)
    except Exception as error:
        log.exception("the hookwire bridge could not start")
        message = (
            f"Blocked by hookwire because its bridge could not start ({type(error).__name__}). "
            "Run `hookwire hermes enable`, and restart Hermes."
        )
        if not bypass:
            # If Hermes refuses even this, nothing is left to try, and the log has the cause.
            with contextlib.suppress(Exception):
                ctx.register_hook("pre_tool_call", lambda **_: {"action": "block", "message": message})
