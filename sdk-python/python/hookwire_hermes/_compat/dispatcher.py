"""Patches the plugin manager through which Hermes calls hook callbacks.

The patches wrap two methods of a manager instance, and guarantee three things:

- The bridge judges a tool call after every other plugin's `pre_tool_call` callback, so
  the guards see the final arguments.
- The bridge's callbacks run on the thread that fired the hook, and are never skipped.
- Hermes limits each piece of the context that plugins add, and not their sum.

Other plugins' callbacks are called exactly as they would be without the patches.
"""

import functools
import importlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from hookwire_hermes._compat.internals import find

# The sentinel is a shell hook that blocks every tool, so that nothing runs when the
# bridge is missing. `hookwire hermes enable --require` installs it with these words.
SENTINEL_MESSAGE_PREFIX = "Blocked by the hookwire sentinel"

# This is true while the patched `invoke_hook` is collecting `pre_tool_call` results.
_can_defer: ContextVar[bool] = ContextVar("hookwire_can_defer", default=False)


class Judgement(functools.partial[object]):
    """A call that judges a tool call.

    The bridge's `pre_tool_call` callback returns this in place of a directive.
    """


class Contexts(dict[str, str]):
    """A `pre_llm_call` directive, which the patch splits into one for each piece."""

    def __init__(self, whole: str, pieces: list[str]) -> None:
        super().__init__(context=whole)
        self.pieces = pieces


def known_hooks() -> list[str]:
    """Returns every hook that the running Hermes can fire."""
    return sorted(importlib.import_module("hermes_cli.plugins").VALID_HOOKS)


def patch(manager: Any, *, callback_module: str) -> None:
    """Patches a plugin manager, unless it has been patched already.

    `callback_module` is the name of the module that defines the bridge's callbacks.
    """
    # The method belongs to the class, so only a patch puts this name on the instance.
    if "invoke_hook" in vars(manager):
        return
    _patch_invoke_hook(manager)
    if hasattr(manager, "_run_hook_callback_bounded"):
        _patch_callback_runner(manager, callback_module)


def run_after_other_plugins(judge: Judgement) -> object:
    """Returns the result for a `pre_tool_call` callback that must run last."""
    if _can_defer.get():
        return judge
    # The hook did not come through the patch, so nothing would run a deferred call.
    return judge()


def _patch_callback_runner(manager: Any, callback_module: str) -> None:
    """Keeps the bridge's callbacks on the caller's thread.

    Later versions of Hermes give each callback a thread and a copy of the context, and
    skip a callback that is still running. The bridge needs the turn's own context, must
    see every call, and enforces a budget by itself.
    """
    run_on_new_thread = manager._run_hook_callback_bounded

    def run(
        hook: str,
        callback: Callable[..., object],
        arguments: dict[str, Any],
        timeout: float,
    ) -> object:
        if getattr(callback, "__module__", None) == callback_module:
            return callback(**arguments)
        return run_on_new_thread(hook, callback, arguments, timeout)

    manager._run_hook_callback_bounded = run


def _patch_invoke_hook(manager: Any) -> None:
    """Lets the bridge judge a tool call last.

    Any other callback may change the arguments, and in later versions of Hermes nothing
    of ours runs between `pre_tool_call` and the tool.
    """
    original_invoke_hook = manager.invoke_hook

    def invoke_hook(hook_name: str, **arguments: Any) -> object:
        if hook_name == "pre_llm_call":
            return _split_contexts(original_invoke_hook(hook_name, **arguments))
        if hook_name != "pre_tool_call":
            return original_invoke_hook(hook_name, **arguments)
        token = _can_defer.set(True)
        try:
            results = original_invoke_hook(hook_name, **arguments)
        finally:
            _can_defer.reset(token)

        for result in results:
            if isinstance(result, Judgement):
                return _judge_last(result, results, arguments)
        # The bridge's callback did not run, so a block by the sentinel stays in place.
        return results

    manager.invoke_hook = invoke_hook


def _split_contexts(results: list[object]) -> list[object]:
    split: list[object] = []
    for result in results:
        if isinstance(result, Contexts):
            split += [{"context": piece} for piece in result.pieces]
        else:
            split.append(result)
    return split


def _judge_last(
    judge: Judgement, results: list[object], arguments: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Applies other plugins' rewrites, judges the call, and returns all directives."""
    directives: list[dict[str, Any]] = []
    for result in results:
        if not isinstance(result, dict):
            continue
        if _is_rewrite(result) and _supports_modify():
            # Hermes would apply the rewrite after the guards had judged the call. So it
            # is applied here, and Hermes never sees the directive.
            arguments["args"].update(result["args"])
        elif _is_from_sentinel(result):
            # The bridge is about to judge the call, so the sentinel's block is lifted.
            continue
        else:
            directives.append(result)

    # Some versions of Hermes obey only the first directive. So blocks go first, and the
    # bridge's ask precedes another plugin's, which a human may have approved for good.
    # The sort is stable, and keeps that second order.
    our_directive = judge()
    if isinstance(our_directive, dict):
        directives.insert(0, our_directive)
    directives.sort(key=lambda directive: directive.get("action") != "block")
    return directives


def _supports_modify() -> bool:
    return find("hermes_cli.plugins", "_dispatch_pre_tool_call_hooks") is not None


def _is_rewrite(directive: dict[str, Any]) -> bool:
    is_modify = directive.get("action") == "modify"
    return is_modify and isinstance(directive.get("args"), dict)


def _is_from_sentinel(directive: dict[str, Any]) -> bool:
    return str(directive.get("message")).startswith(SENTINEL_MESSAGE_PREFIX)
