"""`Host`, through which a handler calls back into the process that sent its event."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hookwire._gateway import is_on_event_loop
from hookwire._native import Job, encode


class HostError(RuntimeError):
    """A callback was refused, or has failed. The message gives the cause."""


class Host:
    """The process that sent an event, working for that event's profile.

    Each method needs its name in the plugin's `callbacks`. It runs at most once, and
    waits for the result or raises `HostError`. An async handler calls it through
    `asyncio.to_thread`.
    """

    def __init__(self, job: Job) -> None:
        self._job = job

    def dispatch_tool(self, name: str, args: Mapping[str, Any]) -> Any:
        """Has the host run one of its tools, and returns what the model would read.

        The call passes the profile's guards, this plugin among them.
        """
        return self._call("dispatch_tool", {"name": name, "args": args})

    def llm(
        self, messages: Sequence[Mapping[str, Any]], **options: Any
    ) -> dict[str, Any]:
        """Asks the profile's model. The result has `text`, `model` and `usage`."""
        return dict(self._call("llm", {"messages": messages, **options}))

    def inject_message(self, content: str, role: str = "user") -> bool:
        """Puts a message into the conversation. Returns whether the host took it."""
        return bool(self._call("inject_message", {"content": content, "role": role}))

    def score(
        self, name: str, value: float | bool | str, comment: str | None = None
    ) -> None:
        """Gives the event's turn a score, which observers get as `on_score`.

        This works after the host has ended, too.
        """
        self._call("score", {"name": name, "value": value, "comment": comment})

    def note(self, text: str) -> None:
        """Attaches a note to the event's turn. This needs the grant for `score`."""
        self._call("score", {"name": "note", "comment": text})

    def _call(self, kind: str, arguments: Mapping[str, Any]) -> Any:
        if is_on_event_loop():
            # The guards that the callback waits for may need this very loop.
            raise HostError(f"in an async handler, call {kind} with asyncio.to_thread")
        return call_back(self._job, kind, arguments)


def call_back(job: Job, kind: str, arguments: Mapping[str, Any]) -> Any:
    """Makes a callback about the job's event, and returns its result."""
    result, message = job.call_back(kind, encode(arguments))
    if result is None:
        raise HostError(message)
    return json.loads(result)
