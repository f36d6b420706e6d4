"""`Hold`, with which an observer acknowledges its event after it has returned."""

from types import TracebackType

from hookwire._answer import Retry
from hookwire._native import Acknowledgement


class Hold:
    """Keeps an observed event unacknowledged until one of these methods is called.

    Any thread may call them, and only the first call counts. If the hold is dropped
    without an answer, or the process ends, the event is sent again. As a context
    manager, a hold gives the answer that a handler would give for the same block.
    """

    def __init__(self, acknowledgement: Acknowledgement) -> None:
        self._acknowledgement = acknowledgement

    def acknowledge(self) -> None:
        """Says that the event's work is done."""
        self._acknowledgement.acknowledge()

    def retry(self, retry: Retry | None = None) -> None:
        """Asks for the event to be sent again."""
        retry = retry or Retry()
        self._acknowledgement.retry(str(retry), retry.after)

    def fail(self) -> None:
        """Makes the event count as failed. A failed event is not sent again."""
        self._acknowledgement.fail()

    def __enter__(self) -> "Hold":
        return self

    def __exit__(
        self,
        _type: type[BaseException] | None,
        error: BaseException | None,
        _traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.acknowledge()
        elif isinstance(error, Retry):
            self.retry(error)
        elif isinstance(error, Exception):
            self.fail()
        else:
            # An exit or a cancellation says nothing against the event.
            self.retry()
