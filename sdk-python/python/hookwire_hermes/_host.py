"""Everything that differs between versions of Hermes. Each difference is detected, never read from a version number."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

MIDDLEWARE = ("tool_request", "llm_request")
# How the sentinel's block begins. `hookwire hermes enable --require` writes the same words.
SENTINEL = "Blocked by the hookwire sentinel"


@functools.cache
def _find(module: str, name: str) -> Any:
    """One of Hermes's internals, or None if this version lacks it."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        if error.name and module.startswith(error.name):
            return None
        raise


def hooks() -> list[str]:
    """Every hook that the running Hermes knows."""
    return sorted(importlib.import_module("hermes_cli.plugins").VALID_HOOKS)


# Profiles


def is_multiplexed() -> bool:
    is_active: Callable[[], bool] | None = _find("agent.secret_scope", "is_multiplex_active")
    return is_active is not None and is_active()


def home_profile() -> str:
    """The profile of the Hermes home that is in force on this thread."""
    return scoped_profile() or _unscoped_profile(os.environ.get("HERMES_HOME"))


@functools.lru_cache(maxsize=16)
def _unscoped_profile(_variable: str | None) -> str:
    """Hermes builds a Path each time, which would be a third of the cost of an observed hook."""
    return _profile_at(_find("hermes_constants", "get_hermes_home")())


def scoped_profile() -> str:
    """The profile that Hermes has scoped this thread to, or the empty string."""
    get_override = _find("hermes_constants", "get_hermes_home_override")
    override = get_override and get_override()
    return _profile_at(override) if override else ""


@functools.lru_cache(maxsize=4096)
def _profile_at(home: str | Path) -> str:
    # A profile's folder may be a link to elsewhere, or be reached through one.
    for path in (Path(home), Path(home).resolve()):
        if path.parent.name == "profiles":
            return path.name
    return "default"


# Approvals


def can_ask() -> bool:
    """Whether Hermes would put an `approve` directive to a human, rather than ignore it or say yes by itself."""
    if _find("tools.approval", "request_tool_approval") is None:
        return False
    return not (_is_approval_off() or _approves_when_unattended() or _approves_for_subagent())


def _is_approval_off() -> bool:
    # Hermes reads HERMES_YOLO_MODE once, on import, so the variable may no longer say what its approval gate will do.
    if _find("tools.approval", "_YOLO_MODE_FROZEN") or _find("tools.approval", "is_current_session_yolo_enabled")():
        return True
    # The gate obeys `approvals.mode: off` in the versions that have this module.
    mode = _find("tools.approval_context", "_get_approval_mode")
    return mode is not None and mode() == "off"


def _approves_when_unattended() -> bool:
    """Whether nobody is there to ask, and a setting such as `approvals.cron_mode` then says yes."""
    approval = importlib.import_module("tools.approval")
    if hasattr(approval, "_unattended_contexts"):
        _callback, *is_present = approval._presence()
        contexts = approval._unattended_contexts()
        return not any(is_present) and bool(contexts) and contexts[0].mode() != "deny"
    is_attended = approval._is_interactive_cli() or approval._is_gateway_approval_context()
    is_cron = bool(os.environ.get("HERMES_CRON_SESSION"))
    return not is_attended and is_cron and approval._get_cron_approval_mode() != "deny"


def _approves_for_subagent() -> bool:
    """With `delegation.subagent_auto_approve`, a subagent's thread has a yes in place of the command line's prompt."""
    prompt = _find("tools.terminal_tool", "_get_approval_callback")()
    is_yes = getattr(prompt, "__name__", None) == "_subagent_auto_approve"
    return is_yes and bool(_find("tools.approval", "_is_interactive_cli")())


# Model requests


def recovery(reason: object) -> tuple[int, int]:
    """How often Hermes starts its retries over after an error of this kind, and its longest wait first, in seconds."""
    module = "agent.turn_recovery_autorecover"
    if reason not in [it.value for it in _find(module, "_LADDER_REASONS") or ()]:
        return 0, 0
    settings = _find("hermes_cli.config", "load_config")().get("agent") or {}
    try:
        cycles = max(int(settings.get("auto_recovery_cycles", 5)), 0)
    except (TypeError, ValueError):
        cycles = 5  # As Hermes reads a setting that is not a number.
    # After timeouts Hermes first rebuilds its client and tries one more round, which it does not count as a cycle.
    extra_round = cycles > 0 and reason == "timeout"
    return cycles + extra_round, round(_find(module, "_RETRY_AFTER_CAP_S"))


# Tool calls


@functools.cache
def wraps_guards() -> bool:
    """Whether, for a model's own calls, `tool_execution` middleware runs around `pre_tool_call` instead of after it."""
    handle = _find("model_tools", "handle_function_call")
    return "skip_tool_execution_middleware" in inspect.signature(handle).parameters


def report_nested_result() -> None:
    """Makes Hermes fire `post_tool_call` for the call that `execute_code` is making on this thread.

    Later versions suppress that hook for the outer call, which they report themselves, and inner calls inherit that.
    """
    if suppressed := _find("model_tools", "_post_tool_call_hook_suppressed"):
        suppressed.set(False)


def coerce(tool: str, args: dict[str, Any]) -> None:
    """Converts the types of `args` in place as Hermes will before it runs the tool, such as "7" to 7."""
    if coerce_tool_args := _find("model_tools", "coerce_tool_args"):
        # One pass may wrap a string in a list, whose items the next pass converts.
        for _ in range(2):
            args.update(coerce_tool_args(tool, args))


# The dispatcher

_can_postpone: ContextVar[bool] = ContextVar("hookwire_can_postpone", default=False)


class _Postponed(NamedTuple):
    """What the bridge's `pre_tool_call` callback returns in place of its directive, until the others have run."""

    judge: Callable[[], object]


def after_other_plugins(judge: Callable[[], object]) -> object:
    """The return value of a `pre_tool_call` callback that must see the final arguments."""
    return _Postponed(judge) if _can_postpone.get() else judge()


def adapt_dispatcher(manager: Any) -> None:
    """Wraps two methods of one plugin manager. Other plugins' callbacks are called as before."""
    if "invoke_hook" not in vars(manager):
        _judge_last(manager)
        if hasattr(manager, "_run_hook_callback_bounded"):
            _stay_on_callers_thread(manager)


def _stay_on_callers_thread(manager: Any) -> None:
    """Later versions give each callback a thread and a copy of the context, and skip one that overlaps itself.

    The bridge needs the turn's own context, must see every call, and keeps a deadline by itself.
    """
    run_on_own_thread = manager._run_hook_callback_bounded

    def run(hook: str, callback: Callable[..., object], arguments: dict[str, Any], timeout: float) -> object:
        if getattr(callback, "__module__", None) == "hookwire_hermes._bridge":
            return callback(**arguments)
        return run_on_own_thread(hook, callback, arguments, timeout)

    manager._run_hook_callback_bounded = run


def _judge_last(manager: Any) -> None:
    """Any other callback may change the arguments, and in later versions nothing of ours runs after `pre_tool_call`."""
    invoke = manager.invoke_hook

    def invoke_hook(hook_name: str, **arguments: Any) -> object:
        if hook_name != "pre_tool_call":
            return invoke(hook_name, **arguments)
        token = _can_postpone.set(True)
        try:
            results = invoke(hook_name, **arguments)
        finally:
            _can_postpone.reset(token)
        return _finish_tool_call(results, arguments)

    manager.invoke_hook = invoke_hook


def _finish_tool_call(results: list[object], arguments: Mapping[str, Any]) -> list[object]:
    postponed = next((it for it in results if isinstance(it, _Postponed)), None)
    if postponed is None:
        return results
    heeds_modify = _find("hermes_cli.plugins", "_dispatch_pre_tool_call_hooks") is not None
    others: list[dict[str, Any]] = []
    for result in results:
        if not isinstance(result, dict):
            continue
        if heeds_modify and result.get("action") == "modify" and isinstance(result.get("args"), dict):
            arguments["args"].update(result["args"])
        # The sentinel always blocks. Only a bridge that is about to judge the call lifts that block.
        elif not str(result.get("message")).startswith(SENTINEL):
            others.append(result)
    ours = postponed.judge()
    directives = [ours, *others] if isinstance(ours, dict) else others
    # Some versions take the first directive. So blocks come first, and our ask precedes one that may be pre-approved.
    directives.sort(key=lambda it: it.get("action") != "block")
    return [*directives]
