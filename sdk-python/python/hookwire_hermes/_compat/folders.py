"""Asks Hermes in which folder a tool call would run.

That is seldom the folder of Hermes's process: a profile may configure another, and a
session keeps the folder that its last command changed to.
"""

import functools
import os
from typing import Any

from hookwire_hermes._compat.internals import find


def of_call(tool: str, task_id: str) -> dict[str, str]:
    """Returns the session's folder as `cwd`, and the one it began in as `first_cwd`."""
    get_recorded, get_chat_key, get_registered, get_configured = _functions()
    first = get_registered(task_id or "default") or get_configured() or os.getcwd()
    # The terminal keeps its folder by the chat's key, and the file tools by the task.
    key = get_chat_key(default="") if tool == "terminal" else ""
    return {"cwd": get_recorded(key or task_id) or first, "first_cwd": first}


@functools.cache
def _functions() -> tuple[Any, Any, Any, Any]:
    """Finds Hermes's own functions. Early versions only have a variable."""

    def of_file_tools(name: str) -> Any:
        return find("tools.file_tools_paths", name) or find("tools.file_tools", name)

    return (
        find("tools.terminal_tool", "get_session_cwd") or (lambda _: None),
        find("tools.approval", "get_current_session_key") or (lambda **_: ""),
        of_file_tools("_registered_task_cwd_override") or (lambda _: None),
        of_file_tools("_configured_terminal_cwd") or _folder_from_variable,
    )


def _folder_from_variable() -> str | None:
    folder = os.environ.get("TERMINAL_CWD", "")
    return folder if os.path.isabs(folder) else None
