"""Turns the arguments of a Hermes hook into the payload that plugins receive.

Most arguments are sent as they are. A transform replaces one whole field, so the bridge
adds a field to the hooks that have none to replace. `hookwire_host._arguments` takes
those fields out again. Hermes's own arguments are never modified here.
"""

import dataclasses
from typing import Any

from hookwire._values import simplify
from hookwire_hermes._compat import requests

# The kinds of middleware that the bridge sends to the broker as if they were hooks.
REQUEST_MIDDLEWARE = ("tool_request", "llm_request")
TRANSCRIPTION_OPTIONS = ("model", "language", "prompt")


def from_arguments(hook: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the payload for a hook, which may be `arguments` itself."""
    if hook == "pre_gateway_dispatch":
        text = getattr(arguments.get("event"), "text", None) or ""
        return {**arguments, "text": text}
    if hook == "pre_transcription":
        options = {name: arguments.get(name) for name in TRANSCRIPTION_OPTIONS}
        return {**arguments, "options": options}
    if hook == "transform_api_error_classification":
        return {**arguments, "classification": {}}
    if hook == "pre_llm_call" and requests.traceparent.get():
        return {**arguments, "traceparent": requests.traceparent.get()}
    if hook == "post_api_request":
        message = arguments.get("assistant_message")
        if dataclasses.is_dataclass(message):
            return {**arguments, "assistant_message": _assistant_message(message)}
    return arguments


def _assistant_message(message: Any) -> dict[str, Any]:
    fields = {
        field.name: getattr(message, field.name)
        for field in dataclasses.fields(message)
    }
    if fields.get("tool_calls"):
        fields["tool_calls"] = [_tool_call(call) for call in fields["tool_calls"]]
    return fields


def _tool_call(call: object) -> object:
    """Adds `type` and `function`, which tracers read, to the fields of a tool call.

    Hermes defines both as properties, so encoding the dataclass would leave them out.
    """
    fields = simplify(call)
    if not isinstance(fields, dict) or "name" not in fields:
        return call
    function = {"name": fields["name"], "arguments": fields.get("arguments")}
    return {**fields, "type": "function", "function": function}
