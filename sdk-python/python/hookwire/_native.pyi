"""The types of the extension module, whose source is in sdk-python/src.

Only `Decision` is public. `Gateway` wraps `Client`, and `Dispatcher` drives `Server`.
Every method that waits releases the GIL while it does.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, final

def encode(value: object) -> bytes:
    """Encodes a value as JSON, with the help of `_values.simplify`."""

@final
class Decision:
    """The combined answer of all the plugins that decide one event."""

    @property
    def verdict(self) -> Literal["allow", "ask", "block"]: ...
    @property
    def message(self) -> str | None:
        """The reason for a block, or the question of an ask."""

    @property
    def cause(self) -> Literal["policy", "failure"] | None:
        """Whether the verdict was chosen, or follows from the failure policy."""

    @property
    def decided_by(self) -> str | None:
        """The name of the plugin that the verdict comes from."""

    @property
    def rule(self) -> str | None:
        """The name of the rule that gave the verdict, if the plugin named one."""

    @property
    def context(self) -> str | None:
        """The text that plugins added to the model's context."""

    @property
    def context_pieces(self) -> list[str]:
        """The same text, as the pieces that the plugins gave."""

    @property
    def value(self) -> Any:
        """A new copy of the transformed value, or None if the value did not change."""

    @property
    def steps(self) -> list[tuple[str, str | None]]:
        """Each plugin that took part, with the reason code of its failure or None."""

    def refused(self, reason: str) -> Decision:
        """Returns a copy that the host has turned into a block.

        `reason` completes the sentence "Blocked by hookwire because".
        """

    def waived(self) -> Decision:
        """Returns a copy that keeps the steps, but allows and changes nothing."""

@final
class Client:
    """A gateway's connection. `Gateway` documents the methods of the same names."""

    def __new__(
        cls, home: str | os.PathLike[str] | None, labels: dict[str, str]
    ) -> Client: ...
    def is_live(self) -> bool: ...
    def ignores(self, hook: str) -> bool: ...
    def wants(self, profile: str, hook: str, tool: str) -> tuple[bool, bool]: ...
    def decide(
        self, envelope: tuple[str, ...], arguments: dict[str, Any]
    ) -> Decision: ...
    def probe(self, envelope: tuple[str, ...]) -> str: ...
    def undecided(self, envelope: tuple[str, ...], why: str) -> Decision: ...
    def settle(self, decided: Decision, arguments: dict[str, Any]) -> str | None:
        """Publishes a decided event. Returns its profile if it is a closing event."""

    def emit(self, envelope: tuple[str, ...], arguments: dict[str, Any]) -> bool:
        """Publishes an event, and returns whether it is a closing event."""

    def linger(self, profile: str) -> None:
        """Waits up to 50 ms for the broker to receive the profile's events."""

    def providers(self, profile: str) -> str:
        """Returns the plan's `Provider` messages for a profile, as JSON text."""

    def has_callbacks(self) -> bool:
        """Returns whether the plan lets any plugin call back."""

    def invoke(
        self,
        target: tuple[str, str, str],
        envelope: tuple[str, ...],
        payload: bytes,
        is_cancelled: Callable[[], object],
    ) -> tuple[bytes, str, str]:
        """Runs a plugin's provision of a kind and a name, which `target` lists.

        With the empty kind, this only waits for the plugin to start. Returns the
        result as JSON text, and the reason code and message of any failure.
        """

    def listen(self) -> Listener: ...
    def flush(self, seconds: float) -> bool: ...
    def close(self, seconds: float) -> bool: ...

@final
class Job:
    """One piece of work for a plugin's handlers."""

    @property
    def id(self) -> int:
        """The job's id. A "cancel" job has the id of the job that it cancels."""

    @property
    def kind(
        self,
    ) -> Literal[
        "call",
        "observed",
        "gap",
        "invocation",
        "profile",
        "profile_removed",
        "drain",
        "callback",
        "plan",
        "cancel",
    ]: ...
    @property
    def is_cancelled(self) -> bool:
        """Whether the job was cancelled before it was finished."""

    @property
    def is_wanted(self) -> bool:
        """False once the job has been finished or cancelled."""

    def describe(self) -> dict[str, Any]:
        """Returns the keyword arguments for the class that suits the job's kind."""

    def describe_call(self) -> dict[str, Any] | None:
        """Returns the keyword arguments for a `Call`, if a host waits."""

    def hold(self, until_later_event: bool) -> Acknowledgement:
        """Keeps the job's observed event unacknowledged after the job is finished."""

    def invocation(self) -> tuple[str, str]:
        """Returns the kind and the name of what an invocation is to run."""

    def call_back(self, kind: str, arguments: bytes) -> tuple[bytes | None, str]:
        """Makes a callback. Returns its result as JSON text, or else a message."""

    def profile_settings(self) -> tuple[str, Path | None]:
        """Returns the profile's `config` as JSON text, and its data folder."""

    def report_problem(self, problem: str | None) -> None: ...
    def report_warning(self, warning: str | None) -> None: ...
    def report_busy(self, is_busy: bool) -> None: ...
    def finish(
        self,
        verdict: str,
        message: str,
        value: bytes | None,
        context: list[str],
        grounds: bytes | None = None,
    ) -> None:
        """Answers the job, or fails it if `verdict` is "error".

        Only the first call has an effect.
        """

    def retry(self, message: str, seconds: float | None) -> None:
        """Asks for the event to be sent again, in place of `finish`."""

@final
class Listener:
    """A gateway's endless jobs: callbacks, their cancellations, and new plans."""

    def __iter__(self) -> Listener: ...
    def __next__(self) -> Job: ...

@final
class Server:
    """A running plugin: an iterator of jobs that ends when the broker has drained it.

    Iterating raises ConnectionError if the plugin cannot go on serving the broker.
    """

    def __new__(cls, description: bytes, stop: Stop) -> Server: ...
    def __iter__(self) -> Server: ...
    def __next__(self) -> Job: ...

@final
class Stop:
    """Tells a server to stop."""

    def request(self) -> None: ...
    @property
    def is_requested(self) -> bool: ...

@final
class Acknowledgement:
    """A hold on an observed event. Only its first answer counts."""

    def acknowledge(self) -> None: ...
    def retry(self, message: str, seconds: float | None) -> None: ...
    def fail(self) -> None: ...

def describe_sample(
    hook: str | None, profile: str, payload: bytes, is_call: bool
) -> dict[str, Any]:
    """Returns the keyword arguments of an `Event`, and under "call" of its `Call`."""

def judge(
    hook: str,
    payload: dict[str, bytes],
    verdict: str,
    value: bytes | None,
    context: list[str],
) -> str | None:
    """Says why the broker would refuse an answer, if it would."""
