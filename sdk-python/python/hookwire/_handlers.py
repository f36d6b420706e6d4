"""All of a plugin's handlers, and what their results mean.

Both the dispatcher and the test harness go through this module, so a handler behaves
in a test as it does under a broker.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hookwire._answer import Answer, AnswerInPieces, Retry
from hookwire._event import Event, Gap, Profile
from hookwire._native import Job, encode
from hookwire._provisions import Provisions
from hookwire.hooks import BY_HOOK

Handler = Callable[..., object]

MAX_CONCURRENT_CALLS = 1024
VERDICTS = ("allow", "ask", "block")


@dataclass
class Handlers:
    deciders: dict[str, Handler] = field(default_factory=dict)
    observers: dict[str, Handler] = field(default_factory=dict)
    notices: dict[str, Handler] = field(default_factory=dict)
    """By the kind of job: "gap", "profile", "profile_removed" or "drain"."""
    provisions: Provisions | None = None
    max_concurrent_calls: int = MAX_CONCURRENT_CALLS
    observe_profiles_concurrently: bool = False

    def describe(self) -> dict[str, Any]:
        """Returns what the native server needs to know."""
        return {
            "decided": list(self.deciders),
            "observed": list(self.observers),
            "notices": list(self.notices),
            "provisions": self.provisions and self.provisions.message(),
            "max_concurrent_calls": self.max_concurrent_calls,
            "observe_profiles_concurrently": self.observe_profiles_concurrently,
        }

    def route(self, job: Job) -> tuple[Handler, tuple[object, ...]]:
        """Returns the handler that a job is for, and the arguments to call it with."""
        if job.kind == "drain":
            return self.notices[job.kind], ()
        if job.kind == "gap":
            return self.notices[job.kind], (Gap(_job=job, **job.describe()),)
        if job.kind in ("profile", "profile_removed"):
            return self.notices[job.kind], (Profile(_job=job, **job.describe()),)

        envelope = job.describe()
        event = BY_HOOK.get(envelope["hook"], Event)(_job=job, **envelope)
        if job.kind == "invocation" and self.provisions is not None:
            return self.provisions.handlers[job.invocation()], (event,)
        handlers = self.deciders if job.kind == "call" else self.observers
        handler = handlers.get(event.hook) or handlers.get("*")
        if handler is None:
            raise LookupError(f"the plugin has no handler for {event.hook}")
        return handler, (event,)


def finish(job: Job, result: object) -> None:
    """Answers a call with a handler's result, or acknowledges any other job."""
    # A returned `Retry` must not be taken for an acknowledgement.
    if isinstance(result, Retry):
        raise result
    if job.kind == "invocation":
        kind, _ = job.invocation()
        if kind == "subcommand" and not isinstance(result, dict):
            result = {"stdout": result or ""}
        job.finish("allow", "", encode(result), [])
        return
    if result is None or job.kind != "call":
        result = Answer()
    if not isinstance(result, Answer) or result.verdict not in VERDICTS:
        # False or a Hermes directive may be meant as a block, so neither may allow.
        raise TypeError(
            "a deciding handler returns None or an Answer, such as hookwire.block(...)"
        )
    if not (isinstance(result.message, str) and isinstance(result.rule, str)):
        raise TypeError("an answer's message and rule are strings")
    value = None if result.value is None else encode(result.value)
    context = [] if result.context is None else [result.context]
    if isinstance(result, AnswerInPieces):
        context = list(result.pieces)
    job.finish(result.verdict, result.message, value, context, _grounds(result))


def _grounds(answer: Answer) -> bytes | None:
    if not (answer.rule or answer.shadow_rules or answer.facts):
        return None
    if any(it not in (*VERDICTS, None) for it in answer.shadow_rules.values()):
        raise TypeError('a shadow rule says "allow", "ask", "block" or None')
    grounds: dict[str, Any] = {
        "rule": answer.rule,
        "shadow_rules": list(answer.shadow_rules.items()),
        "facts": answer.facts,
    }
    return encode(grounds)
