import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, final

def encode(value: object) -> bytes:
    ...

@final
class Decision:

    @property
    def verdict(self) -> Literal['allow', 'ask', 'block']:
        ...

    @property
    def message(self) -> str | None:
        ...

    @property
    def cause(self) -> Literal['policy', 'failure'] | None:
        ...

    @property
    def decided_by(self) -> str | None:
        ...

    @property
    def context(self) -> str | None:
        ...

    @property
    def value(self) -> Any:
        ...

    @property
    def steps(self) -> list[tuple[str, str | None]]:
        ...

    def refused(self, reason: str) -> Decision:
        ...

    def waived(self) -> Decision:
        ...

@final
class Client:

    def __new__(cls, home: str | os.PathLike[str] | None, labels: dict[str, str]) -> Client:
        ...

    def is_live(self) -> bool:
        ...

    def ignores(self, hook: str) -> bool:
        ...

    def wants(self, profile: str, hook: str, tool: str) -> tuple[bool, bool]:
        ...

    def decide(self, envelope: Sequence[str], arguments: dict[str, Any]) -> Decision:
        ...

    def undecided(self, envelope: Sequence[str], why: str) -> Decision:
        ...

    def settle(self, decided: Decision, arguments: dict[str, Any]) -> bool:
        ...

    def emit(self, envelope: Sequence[str], arguments: dict[str, Any]) -> bool:
        ...

    def linger(self) -> None:
        ...

    def flush(self, seconds: float) -> bool:
        ...

    def close(self, seconds: float) -> bool:
        ...

@final
class Job:

    @property
    def id(self) -> int:
        ...

    @property
    def kind(self) -> Literal['call', 'observed', 'gap', 'cancel']:
        ...

    @property
    def is_wanted(self) -> bool:
        ...

    def describe(self) -> dict[str, Any]:
        ...

    def profile_settings(self) -> tuple[str, Path]:
        ...

    def report_problem(self, problem: str | None) -> None:
        ...

    def finish(self, verdict: str, message: str, value: bytes | None, context: str | None) -> None:
        ...

@final
class Server:

    def __new__(cls, decided: list[str], observed: list[str], hears_gaps: bool, max_concurrent_calls: int, registration: tuple[list[str], list[str]] | None) -> Server:
        ...

    def __iter__(self) -> Server:
        ...

    def __next__(self) -> Job:
        ...
