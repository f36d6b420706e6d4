"""What a handler is given."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hookwire._native import Job


@dataclass(frozen=True, kw_only=True)
class _InProfile:
    profile: str
    _job: Job = field(repr=False, compare=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The plugin's `config` for this profile."""
        config: dict[str, Any] = json.loads(self._job.profile_settings()[0])
        return config

    @property
    def data_dir(self) -> Path:
        """A private folder for this plugin's files about this profile."""
        return self._job.profile_settings()[1]

    def report_problem(self, problem: str | None) -> None:
        """Shows the plugin as degraded in `hookwire status`, until it reports None. Put no secret in the text."""
        self._job.report_problem(problem)


@dataclass(frozen=True, kw_only=True)
class Event(_InProfile):
    """One firing of one hook. Any of its ids may be empty, and session ids collide across profiles."""

    id: str
    hook: str
    session_id: str
    turn_id: str
    call_id: str
    parent_session_id: str
    tool: str
    time: float
    cwd: str
    """The working directory of the process that fired it."""
    labels: Mapping[str, str]
    synthetic: bool
    close_reason: str
    late: bool
    omitted_fields: Sequence[str]
    verdict: str | None
    """On an observed event that somebody decided, the verdict that the host applied."""
    raw: Mapping[str, bytes] = field(repr=False)
    """Each payload field's JSON text."""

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
    """Stands where observed events are missing."""

    reason: str
    count: int | None
