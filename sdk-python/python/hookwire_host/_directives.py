"""Turns directives, the values that Hermes callbacks return, into answers.

`parse` reads one callback's directive, and `merge` combines the answers of several
callbacks by Hermes's rules for the hook. To support another hook, write its parser and
list it in `_PARSERS`.

Hermes ignores a return value that it does not understand. Here such a value raises
`MalformedDirective`, because it may have been meant as a block, unless the plugin has a
`dialect`.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hookwire import Answer, Event
from hookwire._answer import AnswerInPieces
from hookwire._native import encode
from hookwire_host._errors import MalformedDirective

# The dialect of the versions of Hermes that ignore a `modify`.
OLDER_DIALECT = "hermes-0.19"


def is_supported(hook: str) -> bool:
    """Returns whether a directive on this hook can change what Hermes does."""
    return hook in _PARSERS


def parse(hook: str, returned: object) -> Answer | None:
    """Returns a callback's answer on a supported hook, or None if it gave none."""
    if returned is None or returned == {}:
        return None
    return _PARSERS[hook](returned)


def parse_as_hermes(hook: str, returned: object, dialect: str) -> Answer | None:
    """Returns what `parse` does, or None if this version of Hermes would not act."""
    if isinstance(returned, dict):
        if hook != "pre_verify":
            returned = {key: it for key, it in returned.items() if key != "decision"}
        if dialect == OLDER_DIALECT and returned.get("action") == "modify":
            return None
        if hook == "pre_llm_call" and returned.get("context"):
            returned = str(returned["context"])
    try:
        return parse(hook, returned)
    except MalformedDirective:
        return None


def is_directive(hook: str, returned: object) -> bool:
    """Returns whether a callback, on any hook, tried to change what Hermes does."""
    if not is_supported(hook):
        return isinstance(returned, dict) and returned not in ({}, {"action": "allow"})
    try:
        answer = parse(hook, returned)
    except MalformedDirective:
        return True
    return answer is not None and answer != Answer()


def edited_args(event: Event, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the tool's arguments if a callback has edited them in place, else None.

    Hermes runs a tool with the dict that `pre_tool_call` was given, so such an edit is
    a rewrite.
    """
    args = arguments.get("args")
    if event.hook != "pre_tool_call" or not isinstance(args, dict):
        return None
    # The comparison is of JSON text, because in Python 1, 1.0 and True are all equal.
    if encode(args) == encode(event.args):
        return None
    return args


# Merging the answers of several callbacks


def merge(
    event: Event, arguments: Mapping[str, Any], answers: Sequence[Answer]
) -> Answer:
    """Returns the plugin's one answer. `answers` is in the order of registration."""
    if event.hook == "pre_tool_call":
        # Even with no answers, a callback may have edited the arguments in place.
        return _merge_tool_call(event, arguments, answers)
    if not answers:
        return Answer()
    if event.hook == "pre_llm_call":
        contexts = [answer.context for answer in answers if answer.context]
        return AnswerInPieces(context="\n\n".join(contexts), pieces=tuple(contexts))
    if event.hook == "pre_transcription":
        options = dict(event.payload.get("options") or {})
        for answer in answers:
            if isinstance(answer.value, dict):
                options.update(answer.value)
        return Answer(value=options)
    if event.hook in ("tool_request", "llm_request"):
        return answers[-1]
    return answers[0]


def _merge_tool_call(
    event: Event, arguments: Mapping[str, Any], answers: Sequence[Answer]
) -> Answer:
    """A block outranks an ask, an ask outranks an allow, and rewrites add up."""
    for answer in answers:
        if answer.verdict == "block":
            return answer

    # A `modify` names only the arguments that change, but an answer replaces them all.
    args = edited_args(event, arguments)
    for answer in answers:
        if isinstance(answer.value, dict):
            if args is None:
                args = event.args
            args = args | answer.value

    for answer in answers:
        if answer.verdict == "ask":
            return dataclasses.replace(answer, value=args)
    return Answer(value=args)


# Parsing each hook's directive


def _parse_pre_tool_call(returned: object) -> Answer | None:
    action = _read_action(returned, ("block", "approve", "modify", "allow"))
    if action.name == "block":
        return Answer("block", action.message)
    if action.name == "approve":
        # "approve" is Hermes's word for asking a human.
        return Answer("ask", action.message)
    if action.name == "modify":
        return Answer(value=_read_field(returned, dict, "args", "tool_input"))
    return None


def _parse_pre_gateway_dispatch(returned: object) -> Answer:
    action = _read_action(returned, ("skip", "rewrite", "allow"))
    if action.name == "skip":
        return Answer("block", action.message)
    if action.name == "rewrite":
        return Answer(value=_read_field(returned, str, "text"))
    # The first answer wins on this hook, so an explicit allow overrides later
    # callbacks, which None would not.
    return Answer()


def _parse_post_gateway_admission(returned: object) -> Answer | None:
    action = _read_action(returned, ("handled", "allow"))
    if action.name == "allow":
        return None
    return Answer("block", _first_text(returned, "reply"))


def _parse_pre_verify(returned: object) -> Answer | None:
    # Both "continue" and "block" keep the agent from ending its turn.
    action = _read_action(returned, ("continue", "block", "allow"))
    if action.name == "allow":
        return None
    return Answer("block", action.message)


def _parse_pre_llm_call(returned: object) -> Answer | None:
    if isinstance(returned, str):
        context = returned
    else:
        context = _read_field(returned, (str, type(None)), "context")
    if not context or not context.strip():
        return None
    return Answer(context=context)


def _parse_dict(returned: object) -> Answer:
    if not isinstance(returned, dict):
        raise MalformedDirective(
            f"it returned a {type(returned).__name__}, "
            "where Hermes takes a dict or None"
        )
    return Answer(value=returned)


def _parse_text(returned: object) -> Answer:
    if not isinstance(returned, str):
        raise MalformedDirective(
            f"it returned a {type(returned).__name__}, "
            "where Hermes takes a string or None"
        )
    return Answer(value=returned)


def _parse_llm_output(returned: object) -> Answer | None:
    # On this hook alone, Hermes reads an empty string as "no change".
    if returned == "":
        return None
    return _parse_text(returned)


def _parse_tool_request(returned: object) -> Answer:
    return Answer(value=_read_field(returned, dict, "args"))


def _parse_llm_request(returned: object) -> Answer:
    return Answer(value=_read_field(returned, dict, "request"))


_PARSERS: dict[str, Callable[[object], Answer | None]] = {
    "pre_tool_call": _parse_pre_tool_call,
    "pre_gateway_dispatch": _parse_pre_gateway_dispatch,
    "post_gateway_admission": _parse_post_gateway_admission,
    "pre_transcription": _parse_dict,
    "transform_api_error_classification": _parse_dict,
    "pre_verify": _parse_pre_verify,
    "pre_llm_call": _parse_pre_llm_call,
    "transform_tool_result": _parse_text,
    "transform_terminal_output": _parse_text,
    "transform_llm_output": _parse_llm_output,
    "tool_request": _parse_tool_request,
    "llm_request": _parse_llm_request,
}


# Reading the fields of a directive


class _Action(NamedTuple):
    name: str
    message: str


def _read_action(returned: object, valid_actions: Sequence[str]) -> _Action:
    """Reads a directive's action. `valid_actions` is ordered strongest first.

    The key is `action`, or `decision` as in Claude Code's hooks. A directive may have
    both, and then the stronger action applies.
    """
    named = set()
    if isinstance(returned, dict):
        for key in ("action", "decision"):
            if returned.get(key) is not None:
                named.add(str(returned[key]).strip().lower())

    # The strongest action is valid whatever comes with it. A weaker one is not valid
    # beside an unknown action, which may have been meant as a block.
    if valid_actions[0] in named or named.issubset(valid_actions):
        for action in valid_actions:
            if action in named:
                # A block counts even without a message. The broker then supplies one.
                return _Action(action, _first_text(returned, "message", "reason"))
    raise MalformedDirective(
        "it returned neither None nor a dict whose `action` is "
        + " or ".join(valid_actions)
    )


def _first_text(returned: object, *keys: str) -> str:
    """Returns the first non-empty string under these keys, or the empty string."""
    if isinstance(returned, dict):
        for key in keys:
            value = returned.get(key)
            if isinstance(value, str) and value:
                return value
    return ""


def _read_field(
    returned: object, expected_type: type | tuple[type, ...], *keys: str
) -> Any:
    """Returns the first value of the expected type under these keys. One must exist."""
    if isinstance(returned, dict):
        for key in keys:
            if key in returned and isinstance(returned[key], expected_type):
                return returned[key]
    raise MalformedDirective(
        f"what it returned has no `{keys[0]}` of the type that Hermes takes"
    )
