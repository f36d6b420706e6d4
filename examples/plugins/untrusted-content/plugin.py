"""Asks before the agent sends data out, once its session has read untrusted content."""

import hashlib
import re
import time
from fnmatch import fnmatchcase
from pathlib import Path

import hookwire
from hookwire.hooks import PreToolCall

DEFAULTS = {
    "reads": ["web_*", "browser_*", "mcp_*"],
    "sends": ["web_extract", "browser_*", "mcp_*", "send_message", "execute_code"],
    "programs": ["curl", "wget", "ssh", "scp", "rsync", "nc", "gh", "push"],
}
FORGOTTEN_AFTER_SECONDS = 90 * 24 * 3600

plugin = hookwire.Plugin()


@plugin.decide("pre_tool_call")
def guard(event: PreToolCall) -> hookwire.Answer:
    settings = {**DEFAULTS, **event.config}
    is_online = event.tool_name == "terminal" and uses(event, settings["programs"])
    # A subagent gets its task from its parent, and its answer goes back there.
    markers = [marker(event, event.session_id)]
    if event.parent_session_id:
        markers.append(marker(event, event.parent_session_id))
    has_read = any(path.exists() for path in markers)

    # The session is marked before the tool runs, so that no later call can overtake it.
    is_real = event.call is not None and not event.call.dry_run
    if is_real and (is_online or matches(event.tool_name, settings["reads"])):
        for path in markers:
            path.touch()

    if has_read and (is_online or matches(event.tool_name, settings["sends"])):
        message = (
            "This session has read untrusted content, and this call can send data."
        )
        answer = hookwire.block if event.config.get("block") else hookwire.ask
        return answer(message, rule="send-after-untrusted")
    return hookwire.allow()


@plugin.on_profile
def forget_old_sessions(profile: hookwire.Profile) -> None:
    for path in folder(profile).glob("*.session"):
        if path.stat().st_mtime < time.time() - FORGOTTEN_AFTER_SECONDS:
            path.unlink(missing_ok=True)


def uses(event: PreToolCall, programs: list[str]) -> bool:
    return any(
        word in programs for word in re.findall(r"[\w.-]+", event.args["command"])
    )


def matches(tool: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def marker(event: hookwire.Event, session_id: str) -> Path:
    """Returns the file that marks a session, and that outlasts this process."""
    # A session's id is the host's text, and may be no name for a file.
    return folder(event) / f"{hashlib.sha256(session_id.encode()).hexdigest()}.session"


def folder(profile: hookwire.Profile) -> Path:
    if profile.data_dir is None:
        raise RuntimeError("it needs a data folder; have the broker launch it")
    return profile.data_dir


if __name__ == "__main__":
    plugin.run()
