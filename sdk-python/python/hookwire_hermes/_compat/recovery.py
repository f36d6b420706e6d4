"""Reads how Hermes recovers from a model request whose retries have all failed."""

from typing import NamedTuple

from hookwire_hermes._compat.internals import find

RECOVERY_MODULE = "agent.turn_recovery_autorecover"
# Hermes uses this when `agent.auto_recovery_cycles` is missing or is not a number.
DEFAULT_CYCLES = 5


class RecoveryPolicy(NamedTuple):
    extra_rounds: int
    """How many times Hermes starts its retries over."""
    max_wait_seconds: int
    """The longest that Hermes waits before it starts over."""


def policy_for(reason: object) -> RecoveryPolicy:
    """Returns the policy for the `reason` of an `api_request_error`."""
    # Versions without this module never start over.
    recoverable_reasons = find(RECOVERY_MODULE, "_LADDER_REASONS") or ()
    if reason not in [member.value for member in recoverable_reasons]:
        return RecoveryPolicy(extra_rounds=0, max_wait_seconds=0)

    extra_rounds = _configured_cycles()
    if extra_rounds > 0 and reason == "timeout":
        # After timeouts Hermes first rebuilds its client and tries one more round,
        # which it does not count as a cycle.
        extra_rounds += 1
    max_wait_seconds = round(find(RECOVERY_MODULE, "_RETRY_AFTER_CAP_S"))
    return RecoveryPolicy(extra_rounds, max_wait_seconds)


def _configured_cycles() -> int:
    load_config = find("hermes_cli.config", "load_config")
    settings = load_config().get("agent") or {}
    try:
        return max(int(settings.get("auto_recovery_cycles", DEFAULT_CYCLES)), 0)
    except (TypeError, ValueError):
        return DEFAULT_CYCLES
