"""Written by `hookwire hermes enable`, and removed by `hookwire hermes disable`.

This plugin loads hookwire's bridge from outside Hermes's environment, so that an update
of Hermes cannot remove the bridge. Edits to this file are overwritten.
"""

import importlib
import logging
import os
import sys
from typing import Any

HOME = "{home}"
LIBRARY = "{library}"


def register(ctx: Any) -> None:
    """Load the bridge, or else block every tool.

    This function never raises. Hermes would only log the error, and would then run
    every tool unguarded.
    """
    if not os.environ.get("HOOKWIRE_HOME"):
        os.environ["HOOKWIRE_HOME"] = HOME
    if LIBRARY not in sys.path:
        sys.path.insert(0, LIBRARY)

    try:
        importlib.import_module("hookwire_hermes").register(ctx)
    except Exception as error:
        logger = logging.getLogger("hookwire")
        logger.exception("cannot load the hookwire bridge from %s", LIBRARY)
        if os.environ.get("HOOKWIRE_BYPASS") != "1":
            _block_every_tool(ctx, error)


def _block_every_tool(ctx: Any, error: Exception) -> None:
    """Block all tools, because only the bridge knows which of them have guards."""
    message = (
        "Blocked by hookwire because its bridge cannot be loaded from "
        f"{LIBRARY} ({error}). "
        "Run `hookwire hermes enable --all`, and restart Hermes."
    )

    def block(**_payload: Any) -> dict[str, str]:
        return {"action": "block", "message": message}

    ctx.register_hook("pre_tool_call", block)
