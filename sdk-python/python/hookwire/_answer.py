"""The answers that a deciding handler can return, and an observer's `Retry`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal


@dataclass(frozen=True)
class Answer:
    """One plugin's answer to a call.

    `allow`, `block`, `ask`, `replace` and `add_context` build the usual answers.
    Construct an `Answer` yourself to combine them, as in a rewrite that also asks.
    """

    verdict: Literal["allow", "ask", "block"] = "allow"
    message: str = ""
    """The reason for a block, or the question of an ask."""
    value: object = None
    """The new value of the hook's whole transformable field, or None to keep it."""
    context: str | None = None
    """Text to add to the model's context, on `pre_llm_call`."""
    rule: str = field(default="", kw_only=True)
    """The name of the rule that gave a block or an ask, for logs and metrics."""
    shadow_rules: Mapping[str, Literal["allow", "ask", "block"] | None] = field(
        default_factory=dict, kw_only=True, hash=False
    )
    """What each rule that is only being tried would say, or None if it has failed."""
    facts: Mapping[str, object] = field(default_factory=dict, kw_only=True, hash=False)
    """What the plugin knew, for `hookwire emit --explain`."""


@dataclass(frozen=True)
class AnswerInPieces(Answer):
    """An answer whose `context` is several pieces, which a host limits one by one."""

    pieces: tuple[str, ...] = ()


def allow() -> Answer:
    """Lets the action go ahead. Returning None means the same."""
    return Answer()


def block(message: str, *, rule: str = "") -> Answer:
    """Stops the action. The model reads the message."""
    return Answer(verdict="block", message=message, rule=rule)


def ask(message: str, *, rule: str = "") -> Answer:
    """Lets the action go ahead only if a human agrees. The human reads the message."""
    return Answer(verdict="ask", message=message, rule=rule)


def replace(value: object) -> Answer:
    """Lets the action go ahead with `value` as the hook's whole transformable field.

    The new value must have the same JSON type as the old one.
    """
    if value is None:
        raise TypeError(
            "None cannot replace a value; return None itself to leave it unchanged"
        )
    return Answer(value=value)


def add_context(text: str) -> Answer:
    """Adds text to the model's context, on `pre_llm_call`."""
    return Answer(context=text)


class Retry(Exception):
    """Raised by an observer or a gap handler to have its event sent again later.

    The event stays at the head of its session, and the session's later events wait
    behind it. `after` is the least time to wait, in seconds or as a `timedelta`. By
    default the broker chooses. Operators read the message, so it must hold no secret.
    In a deciding handler, this is a failure like any other exception.
    """

    def __init__(
        self, message: object = "", *, after: float | timedelta | None = None
    ) -> None:
        super().__init__(message)
        if isinstance(after, timedelta):
            after = after.total_seconds()
        self.after = None if after is None else float(after)
