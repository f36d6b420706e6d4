"""Asks before the agent sends data out, once its session has read untrusted content."""

import hashlib
import re
import time
from fnmatch import fnmatchcase
from pathlib import Path

import hookwire
from hookwire.hooks import PreToolCall

ONLINE_TOOLS = ["web_extract", "browser_*", "mcp_*", "vision_analyze", "execute_code"]
DEFAULTS = {
    "reads": [*ONLINE_TOOLS, "web_search"],
    "sends": [*ONLINE_TOOLS, "send_message"],
    "programs": ["curl", "wget", "ssh", "scp", "rsync", "nc", "gh", "push"],
}
FORGOTTEN_AFTER_SECONDS = 90 * 24 * 3600

plugin = hookwire.Plugin()


@plugin.decide("pre_tool_call")
def guard(event: PreToolCall) -> hookwire.Answer:
    settings = {**DEFAULTS, **event.config}
    is_online = event.tool_name == "terminal" and uses(event, settings["programs"])
    is_real = event.call is not None and not event.call.dry_run
    marker = family_marker(event, is_real)
    has_read = marker.exists()
    # The session is marked before the tool runs, so that no later call can overtake it.
    if is_real and (is_online or matches(event.tool_name, settings["reads"])):
        marker.touch()

    if has_read and (is_online or matches(event.tool_name, settings["sends"])):
        message = (
            "This session has read untrusted content, and this call can send data."
        )
        answer = hookwire.block if event.config.get("block") else hookwire.ask
        return answer(message, rule="send-after-untrusted")
    return hookwire.allow()


@plugin.on_profile
def forget_old_sessions(profile: hookwire.Profile) -> None:
    for path in folder(profile).iterdir():
        if path.stat().st_mtime < time.time() - FORGOTTEN_AFTER_SECONDS:
            path.unlink(missing_ok=True)


def uses(event: PreToolCall, programs: list[str]) -> bool:
    return any(
        word in programs for word in re.findall(r"[\w.-]+", event.args["command"])
    )


def matches(tool: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def family_marker(event: hookwire.Event, is_real: bool) -> Path:
    """Returns the file that marks a session together with all its subagents.

    A subagent gets its task from its parent, and its answer goes back there.
    """
    root = digest(event.parent_session_id or event.session_id)
    link = folder(event) / f"{root}.root"
    if link.exists():
        root = link.read_text()
    own_link = folder(event) / f"{digest(event.session_id)}.root"
    if is_real and event.parent_session_id and not own_link.exists():
        own_link.write_text(root)
    return folder(event) / f"{root}.read"


def digest(session_id: str) -> str:
    # A session's id is the host's text, and may be no name for a file.
    return hashlib.sha256(session_id.encode()).hexdigest()


def folder(profile: hookwire.Profile) -> Path:
    if profile.data_dir is None:
        raise RuntimeError("it needs a data folder; have the broker launch it")
    return profile.data_dir


if __name__ == "__main__":
    plugin.run()
