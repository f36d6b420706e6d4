"""Turns the broker's decision into a directive: a return value that Hermes acts on.

Each hook has its own form of directive, and None always means "carry on unchanged". To
support another hook, write its function and list it in `_BUILDERS`.
`hookwire_host._directives` does the reverse, for Hermes plugins that run as sidecars.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from hookwire import Decision, Envelope
from hookwire_hermes._compat.dispatcher import Contexts

# How much of a call an approval prompt shows. A chat message holds little more.
MAX_SHOWN_CHARACTERS = 1000


def is_supported(hook: str) -> bool:
    """Returns whether a decision on this hook can change what Hermes does."""
    return hook in _BUILDERS


def from_decision(envelope: Envelope, decision: Decision) -> object:
    """Returns the directive that applies a decision, or None if none is needed."""
    build = _BUILDERS.get(envelope.hook)
    if build is None:
        return None
    return build(envelope, decision)


def block_tool(message: str | None) -> object:
    """Returns the `pre_tool_call` directive that stops a tool."""
    return {"action": "block", "message": message}


def show_call(directive: dict[str, Any], tool: str, args: object) -> None:
    """Adds the call to the question of an `approve` directive.

    Hermes's prompt names only the tool, and a human must see what they agree to.
    """
    call = json.dumps(args, ensure_ascii=False, default=repr)
    if tool == "terminal" and isinstance(args, dict) and args.keys() == {"command"}:
        call = str(args["command"])
    if len(call) > MAX_SHOWN_CHARACTERS:
        hidden = len(call) - MAX_SHOWN_CHARACTERS
        call = f"{call[:MAX_SHOWN_CHARACTERS]} … and {hidden} more characters"
    # A control character could make the prompt show another command than will run.
    shown = "".join(
        character if character.isprintable() else repr(character)[1:-1]
        for character in call
    )
    directive["message"] = f"{directive['message']} ({tool}: {shown})"


def _pre_tool_call(envelope: Envelope, decision: Decision) -> object:
    if decision.verdict == "block":
        return block_tool(decision.message)
    if decision.verdict == "ask":
        # "approve" is Hermes's word for asking a human.
        return {
            "action": "approve",
            "message": decision.message,
            "rule_key": approval_rule_key(envelope, decision),
        }
    args = decision.value
    if args is None:
        return None
    # The bridge has rewritten the arguments in place already. Later versions of Hermes
    # also accept them as a directive.
    return {"action": "modify", "args": args}


def approval_rule_key(envelope: Envelope, decision: Decision) -> str:
    """Returns the key under which Hermes remembers a human's "always allow".

    Hermes's default key covers the whole tool. This key covers only one question, from
    one plugin, about one tool, in one profile.
    """
    question = f"{envelope.profile} {decision.message}"
    digest = hashlib.sha256(question.encode()).hexdigest()[:12]
    return f"hookwire:{decision.decided_by}:{envelope.tool}:{digest}"


def _pre_gateway_dispatch(_: Envelope, decision: Decision) -> object:
    if decision.verdict == "block":
        return {"action": "skip", "reason": decision.message}
    text = decision.value
    if text is None:
        return None
    return {"action": "rewrite", "text": text}


def _post_gateway_admission(_: Envelope, decision: Decision) -> object:
    if decision.verdict == "block":
        return {"action": "handled", "reply": decision.message}
    return None


def _pre_transcription(_: Envelope, decision: Decision) -> object:
    # Hermes accepts only text, and keeps its own value for an option that is left out.
    options = decision.value or {}
    given = {name: value for name, value in options.items() if value is not None}
    return given or None


def _error_classification(_: Envelope, decision: Decision) -> object:
    # The payload starts with an empty classification, which must not override Hermes's.
    return decision.value or None


def _llm_request(_: Envelope, decision: Decision) -> object:
    if decision.verdict == "block":
        # `Bridge.call_model` answers in place of the model. Should that be skipped, a
        # request with no model and no messages fails before anything is sent.
        request = {"blocked_by_hookwire": decision.message}
    else:
        request = decision.value
    if request is None:
        return None
    return {"request": request, "source": "hookwire"}


def _tool_request(_: Envelope, decision: Decision) -> object:
    # Hermes has no veto here, so the bridge defers a block to `pre_tool_call`.
    args = decision.value
    if args is None:
        return None
    return {"args": args, "source": "hookwire"}


def _pre_verify(_: Envelope, decision: Decision) -> object:
    # What is blocked here is the end of the turn, so the agent continues to work.
    if decision.verdict == "block":
        return {"action": "continue", "message": decision.message}
    return None


def _pre_llm_call(_: Envelope, decision: Decision) -> object:
    if decision.context:
        return Contexts(decision.context, decision.context_pieces)
    return None


def _replacement_text(_: Envelope, decision: Decision) -> object:
    return decision.value


def _transform_llm_output(_: Envelope, decision: Decision) -> object:
    text = decision.value
    # Hermes ignores an empty reply, and would show the text that was to be erased.
    if text == "":
        return " "
    return text


_BUILDERS: dict[str, Callable[[Envelope, Decision], object]] = {
    "pre_tool_call": _pre_tool_call,
    "pre_gateway_dispatch": _pre_gateway_dispatch,
    "post_gateway_admission": _post_gateway_admission,
    "pre_transcription": _pre_transcription,
    "transform_api_error_classification": _error_classification,
    "llm_request": _llm_request,
    "tool_request": _tool_request,
    "pre_verify": _pre_verify,
    "pre_llm_call": _pre_llm_call,
    "transform_tool_result": _replacement_text,
    "transform_terminal_output": _replacement_text,
    "transform_llm_output": _transform_llm_output,
}
