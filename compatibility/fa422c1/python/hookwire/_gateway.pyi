import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple
from hookwire._native import Client, Decision

class Envelope(NamedTuple):
    hook: str
    profile: str
    session_id: str = ''
    turn_id: str = ''
    call_id: str = ''
    parent_session_id: str = ''
    tool: str = ''

    @classmethod
    def of(cls, hook: str, profile: str, payload: Mapping[str, Any]) -> 'Envelope':
        ...

class Gateway:

    def __init__(self, home: str | os.PathLike[str] | None=None, *, labels: Mapping[str, str] | None=None) -> None:
        ...

    @property
    def is_live(self) -> bool:
        ...

    def ignores(self, hook: str) -> bool:
        ...

    def wants(self, envelope: Envelope) -> tuple[bool, bool]:
        ...

    def fire(self, hook: str, profile: str, payload: dict[str, Any]) -> Decision:
        ...

    def decide(self, envelope: Envelope, payload: dict[str, Any]) -> Decision:
        ...

    def undecided(self, envelope: Envelope, why: str) -> Decision:
        ...

    def settle(self, applied: Decision, payload: dict[str, Any]) -> None:
        ...

    def emit(self, envelope: Envelope, payload: dict[str, Any]) -> None:
        ...

    def flush(self, timeout: float=5.0) -> bool:
        ...

    def close(self, timeout: float=1.0) -> bool:
        ...

def on_event_loop() -> bool:
    ...
