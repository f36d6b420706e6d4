"""Hermes's arguments as payloads, and decisions as the return values that Hermes acts on."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

from hookwire import Decision, Envelope
from hookwire._values import simplify

Directive = Callable[[Envelope, Decision], object]

TRANSCRIPTION_OPTIONS = ("model", "language", "prompt")


def payload(hook: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if hook == "pre_gateway_dispatch":
        return {**arguments, "text": getattr(arguments.get("event"), "text", None) or ""}
    if hook == "pre_transcription":
        return {**arguments, "options": {name: arguments.get(name) for name in TRANSCRIPTION_OPTIONS}}
    if hook == "transform_api_error_classification":
        return {**arguments, "classification": {}}
    if hook == "post_api_request" and dataclasses.is_dataclass(message := arguments.get("assistant_message")):
        return {**arguments, "assistant_message": _assistant_message(message)}
    return arguments


def _assistant_message(message: Any) -> object:
    """Tracers read a tool call's `type` and `function`, which are properties and so not among a dataclass's fields."""

    def call(it: Any) -> object:
        fields = simplify(it)
        if not isinstance(fields, dict) or "name" not in fields:
            return it
        return {
            **fields,
            "type": "function",
            "function": {"name": fields["name"], "arguments": fields.get("arguments")},
        }

    fields = {field.name: getattr(message, field.name) for field in dataclasses.fields(message)}
    if fields.get("tool_calls"):
        fields["tool_calls"] = [call(it) for it in fields["tool_calls"]]
    return fields


def _tool_call(envelope: Envelope, decision: Decision) -> object:
    if decision.verdict == "block":
        return {"action": "block", "message": decision.message}
    if decision.verdict == "ask":
        # Hermes remembers "always allow" by this key, which by default would be the whole tool.
        question = hashlib.sha256(f"{envelope.profile} {decision.message}".encode()).hexdigest()[:12]
        rule_key = f"hookwire:{decision.decided_by}:{envelope.tool}:{question}"
        return {"action": "approve", "message": decision.message, "rule_key": rule_key}
    # The arguments have been changed in place. Later versions of Hermes also take them this way.
    return None if (args := decision.value) is None else {"action": "modify", "args": args}


def _gateway_dispatch(_: Envelope, decision: Decision) -> object:
    if decision.verdict == "block":
        return {"action": "skip", "reason": decision.message}
    return None if (text := decision.value) is None else {"action": "rewrite", "text": text}


def _transcription(_: Envelope, decision: Decision) -> object:
    # Hermes takes only text, and keeps its own value for an option that is left out.
    return {name: value for name, value in (decision.value or {}).items() if value is not None} or None


def _llm_request(_: Envelope, decision: Decision) -> object:
    # Hermes has no veto here. A request with no model and no messages fails in its client, before anything is sent.
    request = {"blocked_by_hookwire": decision.message} if decision.verdict == "block" else decision.value
    return None if request is None else {"request": request, "source": "hookwire"}


DIRECTIVES: dict[str, Directive] = {
    "pre_tool_call": _tool_call,
    "pre_gateway_dispatch": _gateway_dispatch,
    "post_gateway_admission": lambda _, it: (
        {"action": "handled", "reply": it.message} if it.verdict == "block" else None
    ),
    "pre_transcription": _transcription,
    "transform_api_error_classification": lambda _, it: it.value or None,
    "llm_request": _llm_request,
    "tool_request": lambda _, it: None if (args := it.value) is None else {"args": args, "source": "hookwire"},
    "pre_verify": lambda _, it: {"action": "continue", "message": it.message} if it.verdict == "block" else None,
    "pre_llm_call": lambda _, it: {"context": it.context} if it.context else None,
    "transform_tool_result": lambda _, it: it.value,
    "transform_terminal_output": lambda _, it: it.value,
    # Hermes ignores an empty reply, and would show the text that was meant to be erased.
    "transform_llm_output": lambda _, it: " " if it.value == "" else it.value,
}
