"""The arguments of a plugin's handlers: `Event`, `Gap` and `Profile`.

Payloads and settings arrive as JSON text and are parsed on first use, so a handler does
not pay for what it does not read.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hookwire._hold import Hold
from hookwire._host import Host
from hookwire._native import Job


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A profile, with the plugin's settings for it. Events and gaps extend this."""

    profile: str
    _job: Job = field(repr=False, compare=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The plugin's `config` for this profile."""
        config_json, _ = self._job.profile_settings()
        config: dict[str, Any] = json.loads(config_json)
        return config

    @property
    def data_dir(self) -> Path | None:
        """A private folder for the files that the plugin keeps about this profile.

        There is none unless the broker has launched the plugin.
        """
        _, data_dir = self._job.profile_settings()
        return data_dir

    def report_problem(self, problem: str | None) -> None:
        """Shows the plugin as degraded in `hookwire status`, until it reports None.

        Operators read the text, so it must hold no secret.
        """
        self._job.report_problem(problem)

    def report_warning(self, warning: str | None) -> None:
        """Shows "cause; remedy" in `status` and `doctor`, until this gets None."""
        self._job.report_warning(warning)

    def report_busy(self, is_busy: bool) -> None:
        """Says whether the plugin has work left for which it holds no event."""
        self._job.report_busy(is_busy)


@dataclass(frozen=True, kw_only=True)
class Call:
    """What a deciding handler may answer, and by when."""

    may_block: bool
    may_ask: bool
    may_transform: bool
    may_add_context: bool
    time_left: float
    """How many seconds were left when the broker sent the call."""
    dry_run: bool
    """Whether the event is not real, so that it must not be counted or remembered."""
    explain: bool
    """Whether an operator wants the answer's `facts`."""


@dataclass(frozen=True, kw_only=True)
class Event(Profile):
    """One firing of one hook, or one invocation of a tool or command.

    Any of the ids may be empty. Two profiles can use the same session id, so keep
    state by profile and session together.
    """

    id: str
    hook: str
    session_id: str
    turn_id: str
    call_id: str
    """The id of the tool call, on hooks that are about one."""
    parent_session_id: str
    """In a subagent, the session that started the subagent."""
    tool: str
    time: float
    """When the hook fired, in seconds since the Unix epoch."""
    cwd: str
    """The working directory of the process that fired the hook."""
    labels: Mapping[str, str]
    """The labels of the gateway that sent the event."""
    synthetic: bool
    """Whether the broker made this closing event, because the host sent none."""
    close_reason: str
    """Why the broker made a synthetic event."""
    late: bool
    """Whether the broker had closed the turn or session before this event came."""
    omitted_fields: Sequence[str]
    """The payload fields that were left out because the event was too large."""
    verdict: str | None
    """On an observed event that was also decided, the verdict that the host applied."""
    raw: Mapping[str, bytes] = field(repr=False)
    """The JSON text of each payload field."""
    callback_depth: int = 0
    """How many callbacks have led to this event. The agent's own events have 0."""

    @cached_property
    def call(self) -> Call | None:
        """The call's powers and time, or None if the event is only observed."""
        call = self._job.describe_call()
        return None if call is None else Call(**call)

    def hold(self, *, until_later_event: bool = False) -> Hold:
        """Keeps an observed event unacknowledged after its handler has returned.

        Set `until_later_event` if the hold ends only once a later event of the session
        has come. If the held event was retried, that one would otherwise never come.
        """
        if self.call is not None or not self._job.is_wanted:
            raise RuntimeError(
                "only an observer that has not returned can hold its event"
            )
        return Hold(self._job.hold(until_later_event))

    @property
    def host(self) -> Host:
        """The process that sent the event, for callbacks."""
        return Host(self._job)

    @property
    def is_cancelled(self) -> bool:
        """Whether nobody waits for the answer any more, so that work can stop."""
        return self._job.is_cancelled

    @cached_property
    def payload(self) -> dict[str, Any]:
        """The hook's arguments."""
        return {name: json.loads(text) for name, text in self.raw.items()}

    @cached_property
    def args(self) -> dict[str, Any]:
        """The tool's arguments, or an empty dict on a hook that has none."""
        return json.loads(self.raw.get("args", b"null")) or {}

    def _field(self, name: str) -> object:
        return json.loads(self.raw.get(name, b"null"))


@dataclass(frozen=True, kw_only=True)
class Gap(Profile):
    """A notice that takes the place of observed events that are missing."""

    reason: str
    count: int | None
    """How many events are missing, or None if the broker cannot tell."""
