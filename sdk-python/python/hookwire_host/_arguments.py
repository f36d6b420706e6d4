"""Rebuilds, from an event's payload, the keyword arguments that Hermes would pass.

This reverses `hookwire_hermes._payloads`. Where Hermes passes an object, the plugin
gets an instance of Hermes's own class, or a plain object with the same fields if this
interpreter lacks the class.
"""

import dataclasses
import functools
import importlib
import importlib.util
import json
from collections.abc import Iterable
from datetime import datetime
from types import ModuleType, SimpleNamespace
from typing import Any

from hookwire import Event
from hookwire_host._errors import UnavailableObject

RESPONSE_MODULE = "agent.transports.types"
MESSAGE_MODULE = "gateway.platforms.base"
# The fields that the bridge adds to each hook, and that a callback does not expect.
ADDED_FIELDS = {
    "pre_tool_call": ("cwd", "first_cwd", "platform", "sender_id"),
    "pre_llm_call": ("traceparent",),
    "llm_request": ("sender_id",),
    "post_api_request": ("sender_id",),
    "post_auxiliary_call": ("sender_id",),
    "transform_api_error_classification": ("classification",),
}


class _EnumStandIn(str):
    """Takes the place of an enum member that this interpreter lacks."""

    @property
    def value(self) -> str:
        return str(self)


def import_classes_for(hooks: Iterable[str]) -> None:
    """Imports the classes that these hooks need, ahead of the first call.

    Hermes's modules are slow enough to import that a call would miss its deadline.
    """
    for hook in hooks:
        if hook == "post_api_request":
            _import_from_hermes(RESPONSE_MODULE)
        elif hook == "pre_gateway_dispatch":
            _import_from_hermes(MESSAGE_MODULE)


def from_event(event: Event) -> dict[str, Any]:
    """Returns a new copy of the arguments, which a callback is free to edit."""
    # A field that was too large to send is None, since a callback may require it.
    arguments: dict[str, Any] = dict.fromkeys(event.omitted_fields)
    for name, text in event.raw.items():
        arguments[name] = json.loads(text)

    for name in ADDED_FIELDS.get(event.hook, ()):
        arguments.pop(name, None)

    if event.hook == "post_api_request":
        message = arguments.get("assistant_message")
        if isinstance(message, dict):
            arguments["assistant_message"] = _assistant_message(message)
    elif event.hook == "pre_gateway_dispatch":
        _restore_gateway_dispatch(arguments)
    elif event.hook == "pre_transcription":
        # The bridge added `options`, which holds any earlier plugin's changes.
        options = arguments.pop("options", None) or {}
        arguments.update(options)
    return arguments


def _restore_gateway_dispatch(arguments: dict[str, Any]) -> None:
    fields = {"text": "", **(arguments.get("event") or {})}
    # The bridge added `text`, which holds any earlier plugin's rewrite.
    if "text" in arguments:
        fields["text"] = arguments.pop("text")
    arguments["event"] = _message_event(fields)
    arguments["gateway"] = UnavailableObject("gateway")
    arguments["session_store"] = UnavailableObject("session_store")


def _assistant_message(fields: dict[str, Any]) -> object:
    if fields.get("tool_calls"):
        fields["tool_calls"] = [_tool_call(call) for call in fields["tool_calls"]]
    usage = fields.get("usage")
    if isinstance(usage, dict):
        usage = instantiate(RESPONSE_MODULE, "Usage", usage)
    fields["usage"] = usage
    return instantiate(RESPONSE_MODULE, "NormalizedResponse", fields)


def _tool_call(fields: dict[str, Any]) -> object:
    # Plugins read both `call.name` and `call.function.name`, so both must work.
    function = fields.get("function") or {}
    fields = {**function, **fields, "function": SimpleNamespace(**function)}
    return instantiate(RESPONSE_MODULE, "ToolCall", fields)


def _message_event(fields: dict[str, Any]) -> object:
    source = fields.get("source")
    if source:
        platform = source.get("platform", "")
        source["platform"] = _enum_member("gateway.config", "Platform", platform)
        fields["source"] = instantiate("gateway.session", "SessionSource", source)
    if "message_type" in fields:
        fields["message_type"] = _enum_member(
            MESSAGE_MODULE, "MessageType", fields["message_type"]
        )
    if isinstance(fields.get("timestamp"), str):
        fields["timestamp"] = datetime.fromisoformat(fields["timestamp"])
    return instantiate(MESSAGE_MODULE, "MessageEvent", fields)


def instantiate(module: str, class_name: str, values: dict[str, Any]) -> object:
    """Returns an instance of one of Hermes's dataclasses, or else a plain object."""
    dataclass = getattr(_import_from_hermes(module), class_name, None)
    if dataclass is None:
        return SimpleNamespace(**values)

    # The gateway may run another version of Hermes than this interpreter has. So values
    # that the class does not know are dropped, and required ones default to None.
    init_arguments = {}
    for field in dataclasses.fields(dataclass):
        if not field.init:
            continue
        if field.name in values:
            init_arguments[field.name] = values[field.name]
        elif _is_required(field):
            init_arguments[field.name] = None
    return dataclass(**init_arguments)


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return (
        field.default is dataclasses.MISSING
        and field.default_factory is dataclasses.MISSING
    )


def _enum_member(module: str, enum_name: str, value: str) -> object:
    enum = getattr(_import_from_hermes(module), enum_name, _EnumStandIn)
    try:
        return enum(value)
    except ValueError:
        # A plugin can add a platform that exists only in the gateway's own process.
        return _EnumStandIn(value)


@functools.cache
def _import_from_hermes(module: str) -> ModuleType | None:
    """Returns None if this interpreter has no Hermes, or one without that module."""
    # Without Hermes, a package named `agent` or `gateway` would be somebody else's.
    if importlib.util.find_spec("hermes_cli") is None:
        return None
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name and module.startswith(error.name):
            return None
        # The module exists, but something that it imports is missing.
        raise
