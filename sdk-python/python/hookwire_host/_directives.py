"""What callbacks return, read as answers and merged by the rules of Hermes's hook."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hookwire import Answer, Event
from hookwire._native import encode
from hookwire_host._errors import MalformedDirective


def has_powers(hook: str) -> bool:
    return hook in _READERS


def read(hook: str, returned: object) -> Answer | None:
    """One callback's answer on a hook that has powers, or None if it has nothing to say."""
    return None if returned is None or returned == {} else _READERS[hook](returned)


def is_directive(hook: str, returned: object) -> bool:
    """Whether a callback that has no powers here has tried to use some."""
    if not has_powers(hook):
        return isinstance(returned, dict) and returned not in ({}, {"action": "allow"})
    try:
        return read(hook, returned) not in (None, Answer())
    except MalformedDirective:
        return True


def edited_args(event: Event, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """The tool's arguments, if a callback has changed them in place, where Hermes would then run them as changed."""
    args = arguments.get("args")
    # As JSON, because Python holds 1, 1.0 and True to be equal.
    is_edited = event.hook == "pre_tool_call" and isinstance(args, dict) and encode(args) != encode(event.args)
    return args if is_edited else None


def merge(event: Event, arguments: Mapping[str, Any], answers: Sequence[Answer]) -> Answer:
    """The plugin's one answer, from those of its callbacks in the order of their registration."""
    if event.hook == "pre_tool_call":
        return _merge_tool_call(event, arguments, answers)
    if not answers:
        return Answer()
    if event.hook == "pre_llm_call":
        return Answer(context="\n\n".join(it.context for it in answers if it.context))
    if event.hook == "pre_transcription":
        options = dict(event.payload.get("options") or {})
        for answer in answers:
            options |= answer.value if isinstance(answer.value, dict) else {}
        return Answer(value=options)
    return answers[-1] if event.hook in ("tool_request", "llm_request") else answers[0]


def _merge_tool_call(event: Event, arguments: Mapping[str, Any], answers: Sequence[Answer]) -> Answer:
    if block := next((it for it in answers if it.verdict == "block"), None):
        return block
    args = edited_args(event, arguments)
    for answer in answers:
        if isinstance(answer.value, dict):
            args = (event.args if args is None else args) | answer.value
    return replace(next((it for it in answers if it.verdict == "ask"), Answer()), value=args)


def _tool_call(returned: object) -> Answer | None:
    said = _Directive(returned, "block", "approve", "modify", "allow")
    match said.action:
        case "block":
            return Answer("block", said.message)
        case "approve":  # Hermes's word for "ask a human".
            return Answer("ask", said.message)
        case "modify":
            return Answer(value=_field(returned, dict, "args", "tool_input"))
    return None


def _gateway_dispatch(returned: object) -> Answer:
    said = _Directive(returned, "skip", "rewrite", "allow")
    match said.action:
        case "skip":
            return Answer("block", said.message)
        case "rewrite":
            return Answer(value=_field(returned, str, "text"))
    return Answer()  # Unlike None, this outranks what later callbacks say.


def _admission(returned: object) -> Answer | None:
    if _Directive(returned, "handled", "allow").action == "allow":
        return None
    reply = returned.get("reply") if isinstance(returned, dict) else None
    return Answer("block", reply if isinstance(reply, str) else "")


def _object(returned: object) -> Answer:
    if not isinstance(returned, dict):
        raise MalformedDirective(f"it returned a {type(returned).__name__}, where Hermes takes a dict or None")
    return Answer(value=returned)


def _verify(returned: object) -> Answer | None:
    said = _Directive(returned, "continue", "block", "allow")
    return None if said.action == "allow" else Answer("block", said.message)


def _context(returned: object) -> Answer | None:
    context = returned if isinstance(returned, str) else _field(returned, (str, type(None)), "context")
    return Answer(context=context) if context and context.strip() else None


def _text(returned: object) -> Answer:
    if not isinstance(returned, str):
        raise MalformedDirective(f"it returned a {type(returned).__name__}, where Hermes takes a string or None")
    return Answer(value=returned)


class _Directive:
    """A dict with an `action`, or with a `decision` as in Claude Code's dialect. The strongest action comes first."""

    def __init__(self, returned: object, *actions: str) -> None:
        said = returned if isinstance(returned, dict) else {}
        named = {str(said[key]).strip().lower() for key in ("action", "decision") if said.get(key) is not None}
        # The strongest stands whatever comes with it. Any other must be all that was said.
        if actions[0] not in named and (not named or not named.issubset(actions)):
            raise MalformedDirective(f"it returned neither None nor a dict whose `action` is {' or '.join(actions)}")
        self.action = min(named.intersection(actions), key=actions.index)
        # A block stands even if its message is unusable; the broker then supplies one.
        self.message = next((it for it in map(said.get, ("message", "reason")) if it and isinstance(it, str)), "")


def _field(returned: object, kind: type | tuple[type, ...], *names: str) -> Any:
    for name in names:
        if isinstance(returned, dict) and name in returned and isinstance(returned[name], kind):
            return returned[name]
    raise MalformedDirective(f"what it returned has no `{names[0]}` of the type that Hermes takes")


_READERS: dict[str, Callable[[object], Answer | None]] = {
    "pre_tool_call": _tool_call,
    "pre_gateway_dispatch": _gateway_dispatch,
    "post_gateway_admission": _admission,
    "pre_transcription": _object,
    "transform_api_error_classification": _object,
    "pre_verify": _verify,
    "pre_llm_call": _context,
    "transform_tool_result": _text,
    "transform_terminal_output": _text,
    "transform_llm_output": lambda returned: None if returned == "" else _text(returned),
    "tool_request": lambda returned: Answer(value=_field(returned, dict, "args")),
    "llm_request": lambda returned: Answer(value=_field(returned, dict, "request")),
}
