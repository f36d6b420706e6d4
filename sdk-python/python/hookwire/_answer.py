"""What a deciding handler returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Answer:
    """A plugin's answer to a call. The functions beside this class make the usual ones."""

    verdict: Literal["allow", "ask", "block"] = "allow"
    message: str = ""
    value: object = None
    """Replaces the hook's whole transformable field, unless it is None."""
    context: str | None = None


def allow() -> Answer:
    """Go on. Returning None says the same."""
    return Answer()


def block(message: str) -> Answer:
    """Do not go on. The model reads the message."""
    return Answer("block", message)


def ask(message: str) -> Answer:
    """Go on only if a human agrees. The human reads the message."""
    return Answer("ask", message)


def replace(value: object) -> Answer:
    """Go on with this in place of the hook's whole transformable field. It must be of the same JSON type."""
    if value is None:
        raise TypeError("None cannot replace a value; return None itself to leave it unchanged")
    return Answer(value=value)


def add_context(text: str) -> Answer:
    """Add to the model's context, on `pre_llm_call`."""
    return Answer(context=text)
