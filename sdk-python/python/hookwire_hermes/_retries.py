"""Tells the broker when a model request's last retry may not be the last, so that the turn is not closed.

Later versions of Hermes wait, with no hook, and then start their retries over. The error before such a wait looks the
same as the final one, so the bridge counts the rounds.
"""

from typing import Any

from hookwire import Envelope
from hookwire_hermes import _host
from hookwire_hermes._recent import Recent

REMEMBERED_REQUESTS = 4096


class Retries:
    def __init__(self) -> None:
        self._rounds: Recent[int] = Recent(REMEMBERED_REQUESTS)

    def annotate(self, envelope: Envelope, error: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `api_request_error`, with `recovery_wait_s` if Hermes may wait and then try again."""
        restarts, longest_wait = _host.recovery(error.get("reason"))
        is_end_of_round = (error.get("retry_count") or 0) + 1 >= (error.get("max_retries") or 0)
        if not restarts or not is_end_of_round:
            return error
        # Each fallback model has rounds of its own.
        request = (envelope, error.get("api_request_id"), error.get("provider"), error.get("model"))
        rounds = (self._rounds.get(request) or 0) + 1
        self._rounds.put(request, rounds)
        return {**error, "recovery_wait_s": longest_wait} if rounds <= restarts else error
