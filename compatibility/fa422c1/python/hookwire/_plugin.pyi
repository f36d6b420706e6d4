import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from hookwire._answer import Answer
from hookwire._event import Event, Gap
Decider = TypeVar('Decider', bound=Callable[[Event], Answer | Awaitable[Answer | None] | None])
Observer = TypeVar('Observer', bound=Callable[[Event], object])
GapHandler = TypeVar('GapHandler', bound=Callable[[Gap], object])
AnyHandler = TypeVar('AnyHandler', bound=Callable[..., object])

class Plugin:

    def __init__(self) -> None:
        ...

    def decide(self, hook: str) -> Callable[[Decider], Decider]:
        ...

    def observe(self, hook: str) -> Callable[[Observer], Observer]:
        ...

    def on_gap(self, handler: GapHandler) -> GapHandler:
        ...

    def run(self) -> None:
        ...
