from dataclasses import dataclass
from typing import Literal

@dataclass(frozen=True)
class Answer:
    verdict: Literal['allow', 'ask', 'block'] = 'allow'
    message: str = ''
    value: object = None
    context: str | None = None

def allow() -> Answer:
    ...

def block(message: str) -> Answer:
    ...

def ask(message: str) -> Answer:
    ...

def replace(value: object) -> Answer:
    ...

def add_context(text: str) -> Answer:
    ...
