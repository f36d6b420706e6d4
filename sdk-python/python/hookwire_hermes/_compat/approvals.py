"""Predicts whether Hermes would put a guard's question to a human.

In several modes Hermes approves a request by itself. A guard that asks wants a human's
consent, so the bridge turns the ask into a block in each of those modes.
"""

import importlib
import os

from hookwire_hermes._compat.internals import find


def can_ask_human() -> bool:
    """Returns False if Hermes would ignore an `approve` directive or grant it alone."""
    if find("tools.approval", "request_tool_approval") is None:
        return False
    return not (
        _approvals_are_off() or _approves_when_unattended() or _approves_for_subagent()
    )


def ask_human(subject: str, question: str, rule_key: str) -> bool:
    """Asks through Hermes's own prompt, and returns whether a human agreed."""
    request_approval = find("tools.approval", "request_tool_approval")
    return bool(request_approval(subject, question, rule_key=rule_key).get("approved"))


def _approvals_are_off() -> bool:
    # Hermes reads HERMES_YOLO_MODE once, on import, so the variable's present value
    # may not be the one that Hermes acts on.
    if find("tools.approval", "_YOLO_MODE_FROZEN"):
        return True
    is_session_yolo = find("tools.approval", "is_current_session_yolo_enabled")
    if is_session_yolo():
        return True
    # `approvals.mode: off` skips the prompt only in the versions that have this module.
    get_mode = find("tools.approval_context", "_get_approval_mode")
    return get_mode is not None and get_mode() == "off"


def _approves_when_unattended() -> bool:
    """Returns whether nobody is there, and a setting like `cron_mode` then approves."""
    approval = importlib.import_module("tools.approval")

    # Later versions know several unattended contexts, and obey the first that applies.
    if hasattr(approval, "_unattended_contexts"):
        _callback, *ways_to_reach_a_human = approval._presence()
        contexts = approval._unattended_contexts()
        if any(ways_to_reach_a_human) or not contexts:
            return False
        return bool(contexts[0].mode() != "deny")

    # Earlier versions know only cron jobs.
    if approval._is_interactive_cli() or approval._is_gateway_approval_context():
        return False
    if not os.environ.get("HERMES_CRON_SESSION"):
        return False
    return bool(approval._get_cron_approval_mode() != "deny")


def _approves_for_subagent() -> bool:
    """Returns whether `delegation.subagent_auto_approve` applies to this thread.

    That setting replaces the command line's prompt with a function that always agrees.
    """
    get_prompt = find("tools.terminal_tool", "_get_approval_callback")
    if getattr(get_prompt(), "__name__", None) != "_subagent_auto_approve":
        return False
    is_interactive_cli = find("tools.approval", "_is_interactive_cli")
    return bool(is_interactive_cli())
