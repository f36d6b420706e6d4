"""All that the bridge takes from Hermes's own modules, which differ between versions."""

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIDDLEWARE = ("tool_request", "llm_request")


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


def can_ask() -> bool:
    """Whether Hermes puts an `approve` directive to a human.

    Older versions ignore it, and run the tool. In yolo mode, which `hermes -z` turns on by itself, Hermes says yes.
    """
    return _find("tools.approval", "request_tool_approval") is not None and not _is_yolo()


def _is_yolo() -> bool:
    # Hermes reads HERMES_YOLO_MODE once, on import, so the variable may no longer say what its approval gate will do.
    in_session: Callable[[], bool] | None = _find("tools.approval", "is_current_session_yolo_enabled")
    return bool(_find("tools.approval", "_YOLO_MODE_FROZEN")) or (in_session is not None and in_session())


def coerce(tool: str, args: dict[str, Any]) -> None:
    """Converts the types of `args` in place as Hermes will before it runs the tool, such as "7" to 7."""
    if coerce_tool_args := _find("model_tools", "coerce_tool_args"):
        # One pass may wrap a string in a list, whose items the next pass converts.
        for _ in range(2):
            args.update(coerce_tool_args(tool, args))
