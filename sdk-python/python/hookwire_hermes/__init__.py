"""The bridge: a Hermes plugin that sends each of Hermes's hooks to the hookwire broker.

Hermes calls `register`. From there, a hook passes through these modules in order:

- `_registration` registers one callback for each hook.
- `_bridge` handles the hook, and is the best place to start reading.
- `_scopes` works out the profile and session that the hook belongs to.
- `_payloads` turns Hermes's arguments into a payload for the broker.
- `_directives` turns the broker's decision into a return value that Hermes acts on.
- `_verdicts` ensures that a tool runs with the arguments that the guards saw.

Plugins' tools, commands and skills take another way. `_providers` follows the plan,
`_offers` registers them, and `_invocations` runs them. A plugin's callback runs in the
context that `_contexts` has kept for its event.

Everything that differs between versions of Hermes is in `_compat`.

Hermes only logs a plugin that fails to load, and would then run every tool unguarded.
So the bridge is a package of its own, and this file imports nothing of hookwire's until
`register` can catch the failure. The bridge loads inside Hermes's environment, and may
have no third-party dependencies.
"""

import contextlib
import logging
import os
from typing import Any

log = logging.getLogger("hookwire")


def register(ctx: Any) -> None:
    """Installs the bridge in Hermes, or blocks every tool if that fails.

    Hermes may call this more than once in a process. The function never raises.
    """
    bypass = os.environ.get("HOOKWIRE_BYPASS") == "1"
    if bypass:
        log.warning(
            "HOOKWIRE_BYPASS=1: calls go on unguarded whenever the broker is down"
        )
    try:
        from hookwire_hermes._registration import install

        install(ctx, bypass=bypass)
    except Exception as error:
        log.exception("the hookwire bridge could not start")
        if not bypass:
            _block_all_tools(ctx, error)


def _block_all_tools(ctx: Any, error: Exception) -> None:
    """Fails closed, since without the bridge nothing says which tools have guards."""
    message = (
        "Blocked by hookwire because its bridge could not start "
        f"({type(error).__name__}). Run `hookwire hermes enable`, and restart Hermes."
    )
    # If Hermes refuses even this, nothing is left to try, and the log has the cause.
    with contextlib.suppress(Exception):
        ctx.register_hook(
            "pre_tool_call", lambda **_: {"action": "block", "message": message}
        )
