"""An event's payload as the keyword arguments that Hermes would pass, with objects again where it has objects."""

import dataclasses
import functools
import importlib
import importlib.util
import json
from collections.abc import Iterable
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NoReturn

from hookwire import Event
from hookwire_host._errors import NotInSidecar

RESPONSES, MESSAGES = "agent.transports.types", "gateway.platforms.base"


class LeftInHermes:
    """Stands for a live object that cannot leave Hermes. A plugin may hold it, but any use of it raises."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):  # `copy`, `inspect` and the like probe for these.
            raise AttributeError(attribute)
        raise NotInSidecar(f"{self.__name}.{attribute}")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise NotInSidecar(self.__name)


class _Member(str):
    """Stands for a member of an enum that this interpreter lacks."""

    @property
    def value(self) -> str:
        return str(self)


def prepare(hooks: Iterable[str]) -> None:
    """Imports the classes that these hooks need, which would otherwise take the first call past its deadline."""
    for hook in hooks:
        if module := {"post_api_request": RESPONSES, "pre_gateway_dispatch": MESSAGES}.get(hook):
            _hermes_module(module)


def arguments(event: Event) -> dict[str, Any]:
    """A new copy, which a callback may edit."""
    given: dict[str, Any] = dict.fromkeys(event.omitted_fields)
    given |= {name: json.loads(text) for name, text in event.raw.items()}
    if event.hook == "post_api_request" and isinstance(given.get("assistant_message"), dict):
        given["assistant_message"] = _assistant_message(given["assistant_message"])
    if event.hook == "pre_gateway_dispatch":
        # The bridge adds `text`, and that is where an earlier plugin's rewrite is.
        text = {"text": given.pop("text")} if "text" in given else {}
        given["event"] = _message_event({"text": "", **(given.get("event") or {}), **text})
        given |= {name: LeftInHermes(name) for name in ("gateway", "session_store")}
    # The bridge adds these two fields, for transforms to replace.
    if event.hook == "pre_transcription":
        given |= given.pop("options", None) or {}
    if event.hook == "transform_api_error_classification":
        given.pop("classification", None)
    return given


def _assistant_message(fields: dict[str, Any]) -> object:
    if fields.get("tool_calls"):
        fields["tool_calls"] = [_tool_call(it) for it in fields["tool_calls"]]
    return _instance(RESPONSES, "NormalizedResponse", fields | {"usage": _usage(fields.get("usage"))})


def _usage(fields: object) -> object:
    return _instance(RESPONSES, "Usage", fields) if isinstance(fields, dict) else fields


def _tool_call(fields: dict[str, Any]) -> object:
    function = fields.get("function") or {}
    return _instance(RESPONSES, "ToolCall", {**function, **fields, "function": SimpleNamespace(**function)})


def _message_event(fields: dict[str, Any]) -> object:
    if source := fields.get("source"):
        source["platform"] = _member("gateway.config", "Platform", source.get("platform", ""))
        fields["source"] = _instance("gateway.session", "SessionSource", source)
    if "message_type" in fields:
        fields["message_type"] = _member(MESSAGES, "MessageType", fields["message_type"])
    if isinstance(fields.get("timestamp"), str):
        fields["timestamp"] = datetime.fromisoformat(fields["timestamp"])
    return _instance(MESSAGES, "MessageEvent", fields)


def _instance(module: str, name: str, fields: dict[str, Any]) -> object:
    """Of Hermes's own dataclass, with its methods and properties, or a plain object where there is no Hermes."""
    dataclass = getattr(_hermes_module(module), name, None)
    if dataclass is None:
        return SimpleNamespace(**fields)
    # The gateway may be another version of Hermes, with fields that this class lacks or without some that it needs.
    known = [it for it in dataclasses.fields(dataclass) if it.init]
    needed = {it.name: None for it in known if it.default is it.default_factory is dataclasses.MISSING}
    return dataclass(**(needed | {it.name: fields[it.name] for it in known if it.name in fields}))


def _member(module: str, name: str, value: str) -> object:
    enum = getattr(_hermes_module(module), name, _Member)
    try:
        return enum(value)
    except ValueError:  # A platform that a plugin added to the gateway's own process.
        return _Member(value)


@functools.cache
def _hermes_module(name: str) -> object:
    """None if this interpreter has no Hermes, or one without that module."""
    if importlib.util.find_spec("hermes_cli") is None:
        return None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and name.startswith(error.name):
            return None
        raise
