"""Runs in Hermes's interpreter: loads one profile's plugins as Hermes does, and dispatches one call that runs no tool.

Its argument is a JSON object, whose `report` is the file for the findings. It uses no model, and no module of
hookwire's, as those may be what is broken.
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
    request = json.loads(sys.argv[1])
    hermes = importlib.import_module("hermes_cli")
    # The profile's `.env` may turn safe mode on, or name another broker.
    project_env = Path(hermes.__path__[0]).parent / ".env"
    importlib.import_module("hermes_cli.env_loader").load_hermes_dotenv(project_env=project_env)
    plugins = importlib.import_module("hermes_cli.plugins")

    sentinel = try_sentinel(plugins, request["sentinel"])
    plugins.discover_plugins()
    listed: dict[str, Any] = next(
        (it for it in plugins.get_plugin_manager().list_plugins() if it["name"] == "hookwire"), {}
    )
    dispatch = getattr(plugins, "resolve_pre_tool_block", None) or plugins.get_pre_tool_call_block_message
    answer = dispatch(PROBE_TOOL, {}, tool_call_id=request["call_id"])

    bridge = sys.modules.get("hookwire_hermes")
    report = {
        "version": str(hermes.__version__),
        "answer": answer,
        "is_safe_mode": os.environ.get("HERMES_SAFE_MODE", "").strip().lower() in ("1", "true", "yes", "on"),
        "is_plugin_loaded": bool(listed.get("enabled")),
        "plugin_error": listed.get("error"),
        "library": str(Path(bridge.__path__[0]).parent) if bridge else None,
        "hookwire_home": os.environ.get("HOOKWIRE_HOME"),
        "sentinel": sentinel,
        "gateway_pid": gateway_pid(plugins, Path(request["root"]), request["profile"]),
        "serves_all_profiles": serves_all_profiles(plugins),
    }
    Path(request["report"]).write_text(json.dumps(report), encoding="utf-8")

    # A plugin's thread must not keep the process alive.
    timer = threading.Timer(SECONDS_TO_EXIT, os._exit, [0])
    timer.daemon = True
    timer.start()


def try_sentinel(plugins: Any, signature: str) -> str:
    """Registers the sentinel, but none of the user's shell hooks, and calls it before any plugin has loaded."""
    shell_hooks = importlib.import_module("agent.shell_hooks")
    hooks = importlib.import_module("hermes_cli.config").load_config().get("hooks")
    entries = hooks.get("pre_tool_call") if isinstance(hooks, dict) else None
    ours = [it for it in entries if signature in str(it)] if isinstance(entries, list) else []
    specs = shell_hooks.register_from_config({"hooks": {"pre_tool_call": ours}})
    results = plugins.get_plugin_manager().invoke_hook("pre_tool_call", tool_name=PROBE_TOOL, args={}) if specs else []
    if not any(it.get("action") == "block" and it["message"].startswith(signature) for it in results):
        return "inactive"
    return "fails_closed" if getattr(specs[0], "fail_closed", False) else "fails_open"


def gateway_pid(plugins: Any, root: Path, profile: str) -> int | None:
    """The running gateway that loads this profile's plugins: the profile's own, or one that serves many profiles."""
    status = importlib.import_module("gateway.status")
    pid: int | None = status.get_running_pid(cleanup_stale=False)
    if pid is None and has_plugins_by_profile(plugins):
        state = status.read_runtime_status(root / "gateway_state.json") or {}
        # The gateway takes up a new profile at once, but lists it only later.
        can_serve = importlib.import_module("hermes_cli.profiles").profiles_to_serve
        served = state.get("served_profiles")
        if served and (profile in served or profile in dict(can_serve(multiplex=True))):
            pid = status.get_running_pid(root / "gateway.pid", cleanup_stale=False)
    return pid


def serves_all_profiles(plugins: Any) -> bool:
    """Whether this profile's gateway would serve the other profiles too, with this profile's plugins."""
    if has_plugins_by_profile(plugins):
        return False
    return bool(getattr(importlib.import_module("gateway.config").load_gateway_config(), "multiplex_profiles", False))


def has_plugins_by_profile(plugins: Any) -> bool:
    """Earlier versions load only the root profile's plugins, for all the profiles that they serve."""
    return hasattr(plugins, "_plugin_managers_by_home")


if __name__ == "__main__":
    main()
