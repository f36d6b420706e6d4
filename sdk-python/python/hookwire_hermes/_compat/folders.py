"""Asks Hermes in which folder a tool call would run.

That is seldom the folder of Hermes's process: a profile may configure another, and a
session keeps the folder that its last command changed to.
"""

import functools
import os
from collections.abc import Hashable
from typing import Any

from hookwire_hermes._compat.internals import find


def of_call(turn: Hashable, tool: str, task_id: str) -> dict[str, str]:
    """Returns the session's folder as `cwd`, and the one it began in as `first_cwd`."""
    first, chat_key = _of_turn(turn, task_id)
    get_recorded = find("tools.terminal_tool", "get_session_cwd")
    # The terminal keeps its folder by the chat's key, and the file tools by the task.
    key = chat_key if tool == "terminal" else ""
    recorded = get_recorded and get_recorded(key or task_id)
    return {"cwd": recorded or first, "first_cwd": first}


@functools.lru_cache(maxsize=1024)
def _of_turn(_turn: Hashable, task_id: str) -> tuple[str, str]:
    """Returns the session's first folder and the chat's key. `_turn` is a cache key.

    Asking Hermes for these at each call would add a fifth to the cost of a guard.
    """
    get_registered = _of_file_tools("_registered_task_cwd_override")
    get_configured = _of_file_tools("_configured_terminal_cwd") or _folder_from_variable
    get_chat_key = find("tools.approval", "get_current_session_key")
    registered = get_registered and get_registered(task_id or "default")
    chat_key = get_chat_key(default="") if get_chat_key else ""
    return registered or get_configured() or _process_folder(), chat_key


def _process_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        # The folder was deleted. Hermes goes on, so its guards must too.
        return ""


def _of_file_tools(name: str) -> Any:
    return find("tools.file_tools_paths", name) or find("tools.file_tools", name)


def _folder_from_variable() -> str | None:
    """Early versions of Hermes have only this variable."""
    folder = os.environ.get("TERMINAL_CWD", "")
    return folder if os.path.isabs(folder) else None
