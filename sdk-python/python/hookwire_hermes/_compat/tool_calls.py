"""Adapts the bridge to the way in which Hermes prepares and runs a tool call."""

import functools
import inspect
from typing import Any

from hookwire_hermes._compat.internals import find

_SCALAR_TYPES = frozenset((str, int, float, bool, type(None)))


@functools.cache
def middleware_wraps_pre_tool_call() -> bool:
    """Returns whether `pre_tool_call` fires inside `tool_execution` middleware.

    The answer holds for a model's own calls. For calls from `execute_code`, and in
    earlier versions for all calls, the hook fires before the middleware.
    """
    handle_function_call = find("model_tools", "handle_function_call")
    parameters = inspect.signature(handle_function_call).parameters
    return "skip_tool_execution_middleware" in parameters


def enable_post_tool_call() -> None:
    """Makes Hermes fire `post_tool_call` for the nested call on this thread.

    Later versions suppress that hook while `execute_code` runs, because they report the
    outer call elsewhere. The calls that the script makes inherit the suppression.
    """
    is_suppressed = find("model_tools", "_post_tool_call_hook_suppressed")
    if is_suppressed:
        is_suppressed.set(False)


def is_accepted_result(result: object) -> bool:
    """Returns whether Hermes takes this from a tool: text, or a multimodal result."""
    is_multimodal = isinstance(result, dict) and result.get("_multimodal") is True
    return isinstance(result, str) or is_multimodal


def coerce_args(tool: str, args: dict[str, Any]) -> None:
    """Converts `args` in place as Hermes will before the tool runs, as in "7" to 7."""
    coerce_tool_args = find("model_tools", "coerce_tool_args")
    if coerce_tool_args is None:
        return
    before = dict(args)
    args.update(coerce_tool_args(tool, args))
    # One pass may wrap a string in a list, whose items only the next pass converts.
    # Scalars that the first pass has left alone would come through another unchanged.
    if args != before or not _SCALAR_TYPES.issuperset(map(type, args.values())):
        args.update(coerce_tool_args(tool, args))
