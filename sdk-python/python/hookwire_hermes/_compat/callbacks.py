"""Does what plugins ask of Hermes: runs a tool, asks the model, or adds a message.

The broker has checked the grant and the depth. Each callback runs on a thread of its
own, in the profile of its event, and as a part of that event's session.
"""

import dataclasses
import importlib
import json
import time
import uuid
from typing import Any, NamedTuple

from hookwire_hermes._compat import profiles, tool_calls
from hookwire_hermes._compat.internals import find


class Callback(NamedTuple):
    """One callback, with the ids of the event that its plugin is handling."""

    kind: str
    arguments: bytes
    plugin: str
    host_id: str
    profile: str
    session_id: str
    turn_id: str
    call_id: str
    depth: int


def call_id_prefix(plugin: str) -> str:
    """Returns how the id begins of each tool call that a plugin makes.

    `plugin` is the name in the configuration, which no plugin can choose for itself.
    """
    return f"hookwire:{plugin}:"


def run(ctx: Any, callback: Callback) -> object:
    """Returns a callback's result. `ctx` is a `PluginContext` for its plugin."""
    arguments = json.loads(callback.arguments)
    if not isinstance(arguments, dict):
        raise TypeError("a callback's arguments must be a JSON object")
    if callback.kind == "dispatch_tool":
        return _dispatch_tool(ctx, callback, **arguments)
    if callback.kind == "llm":
        is_structured = "instructions" in arguments
        complete = ctx.llm.complete_structured if is_structured else ctx.llm.complete
        return dataclasses.asdict(complete(**arguments))
    if callback.kind == "inject_message":
        return _inject_message(ctx, callback.profile, arguments)
    raise ValueError(f"this bridge lacks {callback.kind}; run `hookwire hermes enable`")


def _dispatch_tool(
    ctx: Any, callback: Callback, name: str, args: object, task_id: str = ""
) -> object:
    """Runs a tool through the gates that Hermes leaves out for a plugin's call."""
    judge = find("hermes_cli.plugins", "resolve_pre_tool_block")
    if judge is None:
        raise RuntimeError("this Hermes is too old to guard such a call; upgrade it")
    if not (isinstance(name, str) and name and isinstance(args, dict)):
        raise TypeError("dispatch_tool takes a tool's name, and an object of arguments")
    # Importing this module registers Hermes's own tools.
    model_tools = importlib.import_module("model_tools")
    middleware = importlib.import_module("hermes_cli.middleware")
    ids = {
        "task_id": task_id,
        "session_id": callback.session_id,
        "turn_id": callback.turn_id,
        "tool_call_id": call_id_prefix(callback.plugin) + uuid.uuid4().hex,
    }

    tool_calls.enable_post_tool_call()
    request = middleware.apply_tool_request_middleware(name, args, **ids)
    args = request.payload
    # The guards' rewrites are applied to `args` in place.
    message = judge(name, args, **ids)
    started = time.monotonic()
    if message is None:
        outcome = {}
        keywords = {"task_id": task_id} if task_id else {}
        result = middleware.run_tool_execution_middleware(
            name,
            args,
            lambda final_args: ctx.dispatch_tool(name, final_args, **keywords),
            original_args=request.original_payload,
            **ids,
        )
    else:
        outcome = {
            "status": "blocked",
            "error_type": "plugin_block",
            "error_message": message,
        }
        result = json.dumps({"error": message}, ensure_ascii=False)
    model_tools._emit_post_tool_call_hook(
        function_name=name,
        function_args=args,
        result=result,
        duration_ms=round((time.monotonic() - started) * 1000),
        **ids,
        **outcome,
    )
    return result


def _inject_message(ctx: Any, profile: str, arguments: dict[str, Any]) -> bool:
    if not isinstance(arguments.get("content"), str):
        raise TypeError("inject_message takes a string as its `content`")
    # Only later versions of Hermes can put a message into a gateway's chat.
    if hasattr(ctx, "_gateway_injection_allowed"):
        own_key = find("tools.approval", "get_current_session_key")(default="")
        key = arguments.setdefault("session_key", own_key or None)
        origin = arguments.get("origin") or {}
        if key not in (None, own_key) and not _is_session_of(profile, key):
            raise PermissionError("that session belongs to another profile")
        if (origin.get("profile") or profile) != profile:
            raise PermissionError("that chat belongs to another profile")
    else:
        arguments.pop("session_key", None)
    return bool(ctx.inject_message(**arguments))


def _is_session_of(profile: str, session_key: str) -> bool:
    if not profiles.is_multiplexed():
        return True
    namespace = "main" if profile == "default" else profile
    return session_key.startswith(f"agent:{namespace}:")
