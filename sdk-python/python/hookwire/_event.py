"""The arguments of a plugin's handlers: `Event` and `Gap`.

Payloads and settings arrive as JSON text and are parsed on first use, so a handler does
not pay for what it does not read.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hookwire._host import Host
from hookwire._native import Job


@dataclass(frozen=True, kw_only=True)
class _InProfile:
    """What events and gaps share: a profile, and the plugin's settings for it."""

    profile: str
    _job: Job = field(repr=False, compare=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The plugin's `config` for this profile."""
        config_json, _ = self._job.profile_settings()
        config: dict[str, Any] = json.loads(config_json)
        return config

    @property
    def data_dir(self) -> Path:
        """A private folder for the files that the plugin keeps about this profile."""
        _, data_dir = self._job.profile_settings()
        return data_dir

    def report_problem(self, problem: str | None) -> None:
        """Shows the plugin as degraded in `hookwire status`, until it reports None.

        Operators read the text, so it must hold no secret.
        """
        self._job.report_problem(problem)


@dataclass(frozen=True, kw_only=True)
class Event(_InProfile):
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


@dataclass(frozen=True, kw_only=True)
class Gap(_InProfile):
    """A notice that takes the place of observed events that are missing."""

    reason: str
    count: int | None
    """How many events are missing, or None if the broker cannot tell."""
