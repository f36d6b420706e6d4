"""Written by `hookwire hermes enable`, and removed by `hookwire hermes disable`. Edits are overwritten.

This plugin loads hookwire's bridge from outside Hermes's environment, so that an update of Hermes cannot remove it.
"""

import importlib
import logging
import os
import sys
from typing import Any

HOME = "{home}"
LIBRARY = "{library}"


def register(ctx: Any) -> None:
    """Never raises: Hermes would only log the error, and then run every tool unguarded."""
    if not os.environ.get("HOOKWIRE_HOME"):
        os.environ["HOOKWIRE_HOME"] = HOME
    if LIBRARY not in sys.path:
        sys.path.insert(0, LIBRARY)
    try:
        importlib.import_module("hookwire_hermes").register(ctx)
    except Exception as error:
        logging.getLogger("hookwire").exception("cannot load the hookwire bridge from %s", LIBRARY)
        message = (
            f"Blocked by hookwire because its bridge cannot be loaded from {LIBRARY} ({error}). "
            "Run `hookwire hermes enable --all`, and restart Hermes."
        )
        # Without the bridge nothing says which tools have guards, so all of them stop.
        if os.environ.get("HOOKWIRE_BYPASS") != "1":
            ctx.register_hook("pre_tool_call", lambda **_: {"action": "block", "message": message})
