"""Tells the broker when Hermes may try a failed model request again after a pause.

The broker closes a turn whose model request has failed for the last time. But later
versions of Hermes wait after a round of retries, fire no hook meanwhile, and then start
another round. The error before such a wait looks the same as the final error, so the
bridge counts the rounds to tell them apart.
"""

from typing import Any

from hookwire import Envelope
from hookwire_hermes._compat import recovery
from hookwire_hermes._lru import LruCache

MAX_REQUESTS = 4096


class RetryCounter:
    """Counts the rounds of retries that each recent model request has used up."""

    def __init__(self) -> None:
        self._failed_rounds: LruCache[int] = LruCache(MAX_REQUESTS)

    def annotate(self, envelope: Envelope, error: dict[str, Any]) -> dict[str, Any]:
        """Returns the arguments of `api_request_error` to send to the broker.

        They gain the field `recovery_wait_s` if Hermes may wait and then try again.
        """
        policy = recovery.policy_for(error.get("reason"))
        attempts = (error.get("retry_count") or 0) + 1
        is_end_of_round = attempts >= (error.get("max_retries") or 0)
        if policy.extra_rounds == 0 or not is_end_of_round:
            return error

        # Each fallback model has rounds of its own.
        request = (
            envelope,
            error.get("api_request_id"),
            error.get("provider"),
            error.get("model"),
        )
        failed_rounds = (self._failed_rounds.get(request) or 0) + 1
        self._failed_rounds.put(request, failed_rounds)
        if failed_rounds > policy.extra_rounds:
            return error
        return {**error, "recovery_wait_s": policy.max_wait_seconds}
