"""Unit tests for a plugin, with no broker.

    harness = Harness(plugin, config={"strict": True})
    answer = harness.decide("pre_tool_call", {"tool_name": "terminal", "args": {}})

A handler runs on the test's own thread, and whatever it raises reaches the test. An
answer is judged by the same code as in the broker.
"""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Literal, cast

from hookwire._answer import Answer
from hookwire._handlers import finish
from hookwire._native import Job, describe_sample, encode, judge
from hookwire._plugin import Plugin
from hookwire._workers import EventLoopThread

__all__ = ["Harness", "IllegalAnswer", "Observed"]

State = Literal["acknowledged", "held", "failed", "retry"]


class IllegalAnswer(Exception):
    """A handler gave an answer that the broker would count as a failure."""


class Observed:
    """What has become of an observed event. The state changes as its holds end."""

    def __init__(self) -> None:
        self._holds: list[_Acknowledgement] = []

    @property
    def state(self) -> State:
        """Whether the event is "acknowledged", "held", "failed" or due a "retry"."""
        states = {hold.state for hold in self._holds}
        by_rank: list[State] = ["held", "retry", "failed"]
        return next((state for state in by_rank if state in states), "acknowledged")


class Harness:
    """Calls a plugin's handlers as a broker would, for one profile.

    `host` stands in for the host: it gets each callback's kind and arguments, and
    returns the result. `problem`, `warning` and `is_busy` have what the plugin reports.
    """

    def __init__(
        self,
        plugin: Plugin,
        *,
        profile: str = "default",
        config: Mapping[str, Any] | None = None,
        data_dir: str | Path | None = None,
        host: Callable[[str, dict[str, Any]], object] | None = None,
    ) -> None:
        self._handlers = plugin._handlers
        self._profile = profile
        self._config = encode(config or {}).decode()
        self._data_dir = None if data_dir is None else Path(data_dir)
        self._host = host
        self.problem: str | None = None
        self.warning: str | None = None
        self.is_busy = False

    def decide(
        self, hook: str, payload: Mapping[str, Any], *, dry_run: bool = False
    ) -> Answer:
        """Makes a call with every power that `hook` has, and returns the answer."""
        job = self._event("call", hook, payload)
        job.envelope["call"].update(dry_run=dry_run)
        answer = self._run(job)
        flaw = judge(hook, job.envelope["raw"], job.verdict, job.value, job.context)
        if flaw is not None:
            raise IllegalAnswer(flaw)
        return answer if isinstance(answer, Answer) else Answer()

    def observe(self, hook: str, payload: Mapping[str, Any]) -> Observed:
        """Delivers an observed event. A handler's `Retry` is raised here."""
        job = self._event("observed", hook, payload)
        self._run(job)
        return job.observed

    def invoke(
        self,
        kind: Literal["tool", "command", "subcommand"],
        name: str,
        payload: Mapping[str, Any],
    ) -> Any:
        """Runs a tool or a command. `payload` has its `args`, `text` or `argv`."""
        provisions = self._handlers.provisions
        if provisions is None or (kind, name) not in provisions:
            raise LookupError(f"the plugin has no {kind} called {name}")
        job = self._event("invocation", None, payload)
        job.target = (kind, name)
        self._run(job)
        return json.loads(job.value or b"null")

    def gap(self, reason: str, count: int | None = None) -> None:
        """Delivers a gap."""
        self._notify("gap", reason=reason, count=count)

    def welcome(self) -> None:
        """Tells the plugin of its profile, as a broker does first."""
        self._notify("profile")

    def drain(self) -> None:
        """Tells the plugin that the broker is stopping."""
        self._notify("drain")

    def _event(self, kind: str, hook: str | None, payload: Mapping[str, Any]) -> "_Job":
        is_call = kind != "observed"
        envelope = describe_sample(hook, self._profile, encode(payload), is_call)
        return _Job(self, kind, envelope)

    def _notify(self, kind: str, **fields: object) -> None:
        if kind in self._handlers.notices:
            self._run(_Job(self, kind, {"profile": self._profile, **fields}))

    def _run(self, job: "_Job") -> object:
        native = cast(Job, job)
        handler, arguments = self._handlers.route(native)
        result = handler(*arguments)
        if inspect.isawaitable(result):
            result = _event_loop().submit(_awaited(result)).result()
        finish(native, result)
        return result


@functools.cache
def _event_loop() -> EventLoopThread:
    return EventLoopThread()


async def _awaited(result: Awaitable[object]) -> object:
    return await result


class _Acknowledgement:
    """Stands in for the native class of this name."""

    def __init__(self) -> None:
        self.state: State = "held"

    def acknowledge(self) -> None:
        self._end("acknowledged")

    def retry(self, _message: str, _seconds: float | None) -> None:
        self._end("retry")

    def fail(self) -> None:
        self._end("failed")

    def _end(self, state: State) -> None:
        if self.state == "held":
            self.state = state


class _Job:
    """Stands in for the native class of this name, and keeps what it is told."""

    is_cancelled = False

    def __init__(self, harness: Harness, kind: str, envelope: dict[str, Any]) -> None:
        self._harness = harness
        self.kind = kind
        self.envelope = envelope
        self.target = ("", "")
        self.observed = Observed()
        self.is_wanted = True
        self.verdict = ""
        self.value: bytes | None = None
        self.context: list[str] = []

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in self.envelope.items() if name != "call"}

    def describe_call(self) -> dict[str, Any] | None:
        return self.envelope.get("call")

    def invocation(self) -> tuple[str, str]:
        return self.target

    def profile_settings(self) -> tuple[str, Path | None]:
        return self._harness._config, self._harness._data_dir

    def report_problem(self, problem: str | None) -> None:
        self._harness.problem = problem or None

    def report_warning(self, warning: str | None) -> None:
        self._harness.warning = warning or None

    def report_busy(self, is_busy: bool) -> None:
        self._harness.is_busy = is_busy

    def hold(self, _until_later_event: bool) -> _Acknowledgement:
        self.observed._holds.append(_Acknowledgement())
        return self.observed._holds[-1]

    def call_back(self, kind: str, arguments: bytes) -> tuple[bytes | None, str]:
        if self._harness._host is None:
            return None, f"the harness has no `host` that could answer {kind}"
        return encode(self._harness._host(kind, json.loads(arguments))), ""

    def finish(
        self,
        verdict: str,
        _message: str,
        value: bytes | None,
        context: list[str],
        _grounds: bytes | None = None,
    ) -> None:
        self.verdict, self.value, self.context = verdict, value, context
        self.is_wanted = False
