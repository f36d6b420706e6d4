"""Load one profile's plugins as Hermes does, and dispatch one call that runs no tool.

This script runs in Hermes's interpreter. Its argument is a JSON object, in which
`report` names the file for the findings. `probe.rs` writes the argument and reads the
report. The script uses no model. It also imports none of hookwire's modules, because
those may be what is broken.
"""

import importlib
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

PROBE_TOOL = "hookwire_probe"
SECONDS_TO_EXIT = 2


def main() -> None:
    """Run the probe, and write its report."""
    request = json.loads(sys.argv[1])
    hermes = importlib.import_module("hermes_cli")
    load_env_files(hermes)
    plugins = importlib.import_module("hermes_cli.plugins")

    # The sentinel is tried first, because a loaded bridge discards its block.
    sentinel = try_sentinel(plugins, request["sentinel"])
    plugins.discover_plugins()
    listing = bridge_listing(plugins)
    answer = dispatch_probe(plugins, request["call_id"])

    report = {
        "version": str(hermes.__version__),
        "answer": answer,
        "is_safe_mode": is_safe_mode(),
        "is_plugin_loaded": bool(listing.get("enabled")),
        "plugin_error": listing.get("error"),
        "library": bridge_library(),
        "hookwire_home": os.environ.get("HOOKWIRE_HOME"),
        "sentinel": sentinel,
        "gateway_pid": gateway_pid(plugins, Path(request["root"]), request["profile"]),
        "serves_all_profiles": serves_all_profiles(plugins),
        "unoffered": unoffered(plugins, request["profile"]),
    }
    Path(request["report"]).write_text(json.dumps(report), encoding="utf-8")
    exit_soon()


def load_env_files(hermes: Any) -> None:
    """Load the profile's `.env`, which may turn safe mode on or name another broker."""
    project_env = Path(hermes.__path__[0]).parent / ".env"
    env_loader = importlib.import_module("hermes_cli.env_loader")
    env_loader.load_hermes_dotenv(project_env=project_env)


def try_sentinel(plugins: Any, signature: str) -> str:
    """Register and call the sentinel, but none of the user's own shell hooks."""
    shell_hooks = importlib.import_module("agent.shell_hooks")
    config = {"hooks": {"pre_tool_call": sentinel_entries(signature)}}
    specs = shell_hooks.register_from_config(config)
    if not specs:
        return "inactive"

    manager = plugins.get_plugin_manager()
    for result in manager.invoke_hook("pre_tool_call", tool_name=PROBE_TOOL, args={}):
        if result.get("action") == "block" and result["message"].startswith(signature):
            fails_closed = getattr(specs[0], "fail_closed", False)
            return "fails_closed" if fails_closed else "fails_open"
    return "inactive"


def sentinel_entries(signature: str) -> list[Any]:
    """Return the sentinel's entries in the configuration that Hermes really uses."""
    hooks = importlib.import_module("hermes_cli.config").load_config().get("hooks")
    if not isinstance(hooks, dict):
        return []
    entries = hooks.get("pre_tool_call")
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if signature in str(entry)]


def bridge_listing(plugins: Any) -> dict[str, Any]:
    """Return what Hermes's list of plugins says about the bridge."""
    listings: list[dict[str, Any]] = plugins.get_plugin_manager().list_plugins()
    for listing in listings:
        if listing["name"] == "hookwire":
            return listing
    return {}


def dispatch_probe(plugins: Any, call_id: str) -> str | None:
    """Return the message with which Hermes would block the call, if it would."""
    dispatch = getattr(plugins, "resolve_pre_tool_block", None)
    if dispatch is None:
        # Earlier versions of Hermes have only this function.
        dispatch = plugins.get_pre_tool_call_block_message
    message: str | None = dispatch(PROBE_TOOL, {}, tool_call_id=call_id)
    return message


def is_safe_mode() -> bool:
    """Whether Hermes is in safe mode, in which it loads no plugins."""
    value = os.environ.get("HERMES_SAFE_MODE", "")
    return value.strip().lower() in ("1", "true", "yes", "on")


def bridge_library() -> str | None:
    """Return the folder from which this process imported the bridge, if it did."""
    bridge = sys.modules.get("hookwire_hermes")
    if bridge is None:
        return None
    return str(Path(bridge.__path__[0]).parent)


def unoffered(plugins: Any, profile: str) -> dict[str, list[str]]:
    """Return why the bridge could not offer some provisions, by plugin."""
    registration = getattr(plugins.get_plugin_manager(), "_hookwire_registration", None)
    # An earlier version of the bridge offers nothing.
    bridge = getattr(registration, "bridge", None)
    return {} if bridge is None else dict(bridge.providers.problems(profile))


def gateway_pid(plugins: Any, root: Path, profile: str) -> int | None:
    """Find the running gateway that loads this profile's plugins.

    That is the profile's own gateway, or else one that serves many profiles.
    """
    status = importlib.import_module("gateway.status")
    pid: int | None = status.get_running_pid(cleanup_stale=False)
    if pid is not None or not has_plugins_by_profile(plugins):
        return pid

    state = status.read_runtime_status(root / "gateway_state.json") or {}
    profiles_to_serve = importlib.import_module("hermes_cli.profiles").profiles_to_serve
    served = state.get("served_profiles")
    if not served:
        return None
    # The gateway serves a new profile at once, but lists the profile only later.
    if profile in served or profile in dict(profiles_to_serve(multiplex=True)):
        pid = status.get_running_pid(root / "gateway.pid", cleanup_stale=False)
    return pid


def serves_all_profiles(plugins: Any) -> bool:
    """Whether this profile's gateway would run its plugins for other profiles too."""
    if has_plugins_by_profile(plugins):
        return False
    config = importlib.import_module("gateway.config").load_gateway_config()
    return bool(getattr(config, "multiplex_profiles", False))


def has_plugins_by_profile(plugins: Any) -> bool:
    """Whether this Hermes loads each profile's own plugins.

    Earlier versions load only the root profile's, for all the profiles that they serve.
    """
    return hasattr(plugins, "_plugin_managers_by_home")


def exit_soon() -> None:
    """End the process shortly, even if a plugin's thread would keep it alive."""
    timer = threading.Timer(SECONDS_TO_EXIT, os._exit, [0])
    timer.daemon = True
    timer.start()


if __name__ == "__main__":
    main()
