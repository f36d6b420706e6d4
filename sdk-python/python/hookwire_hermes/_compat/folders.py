"""Asks Hermes in which folder a tool call would run.

That is seldom the folder of Hermes's process: a profile may configure another, and a
session keeps the folder that its last command changed to.
"""

import os

from hookwire_hermes._compat.internals import find


def working_directory(tool: str, task_id: str) -> str:
    """Returns the session's folder, or the empty string if it is the process's own."""
    # The terminal keeps its folder by the chat's key, and the file tools by the task.
    get_recorded = find("tools.terminal_tool", "get_session_cwd")
    if tool == "terminal" and get_recorded is not None:
        get_key = find("tools.approval", "get_current_session_key")
        recorded = get_recorded(get_key(default="") or task_id)
        if recorded:
            return str(recorded)

    name = "_authoritative_workspace_root"
    get_root = find("tools.file_tools_paths", name) or find("tools.file_tools", name)
    if get_root is None:
        return os.environ.get("TERMINAL_CWD", "")
    return str(get_root(task_id or "default") or "")
