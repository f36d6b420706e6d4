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
        ...

    @property
    def data_dir(self) -> Path:
        ...

    def report_problem(self, problem: str | None) -> None:
        ...

@dataclass(frozen=True, kw_only=True)
class Event(_InProfile):
    id: str
    hook: str
    session_id: str
    turn_id: str
    call_id: str
    parent_session_id: str
    tool: str
    time: float
    cwd: str
    labels: Mapping[str, str]
    synthetic: bool
    close_reason: str
    late: bool
    omitted_fields: Sequence[str]
    verdict: str | None
    raw: Mapping[str, bytes] = field(repr=False)

    @cached_property
    def payload(self) -> dict[str, Any]:
        ...

    @cached_property
    def args(self) -> dict[str, Any]:
        ...

@dataclass(frozen=True, kw_only=True)
class Gap(_InProfile):
    reason: str
    count: int | None
