"""Ask Hermes which plugins it would load in one profile, and how it calls hooks.

This script runs in Hermes's interpreter, and loads no plugin. Its argument is a JSON
object, in which `report` names the file for the findings. `survey.rs` reads them.
"""

import importlib
import importlib.util
import json
import math
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    """Run the survey, and write its report."""
    request = json.loads(sys.argv[1])
    plugins = importlib.import_module("hermes_cli.plugins")
    shell_hooks = importlib.import_module("agent.shell_hooks")
    manager = plugins.PluginManager()
    loaded = discover(manager)
    refused = [plugin.manifest for plugin in manager._plugins.values()]
    enabled = plugins._get_enabled_plugins() or set()
    refused_hooks: set[str] = getattr(plugins, "SHELL_UNSUPPORTED_HOOKS", set())

    report = {
        "plugins": [
            describe(manifest, enabled, is_loaded=manifest in loaded)
            for manifest in loaded + refused
            if names_of(manifest) & enabled
        ],
        "has_current_dialect": hasattr(shell_hooks, "BLOCK_EXIT_CODE"),
        "shell_hooks": sorted(plugins.VALID_HOOKS - refused_hooks),
        "timeouts": timeouts(plugins),
        "serves_all_profiles": request["is_root"] and serves_all_profiles(plugins),
        "managed_env": managed_env(),
    }
    Path(request["report"]).write_text(json.dumps(report), encoding="utf-8")


def discover(manager: Any) -> list[Any]:
    """Return the manifests that Hermes's own discovery would load, in its order."""
    manifests: list[Any] = []
    manager._load_plugin = manifests.append
    manager._register_deferred_platform = lambda _: None
    getattr(manager, "_discover_and_load_inner", manager.discover_and_load)()
    return manifests


def names_of(manifest: Any) -> set[str]:
    """Return the names under which `plugins.enabled` can list a plugin."""
    key = manifest.key or manifest.name
    names = {key, manifest.name}
    # Later versions know the former names of the plugins that they no longer bundle.
    migration = sys.modules.get("hermes_cli.left_core_migration")
    if migration is not None:
        names.update(migration.legacy_plugin_keys(key))
    return names


def describe(manifest: Any, enabled: set[str], *, is_loaded: bool) -> dict[str, Any]:
    """Return what `survey.rs` needs to know of one plugin."""
    is_portable = getattr(manifest, "portable", False)
    return {
        "key": str(manifest.key or manifest.name),
        "listed_as": sorted(map(str, names_of(manifest) & enabled)),
        "source": manifest.source,
        "path": str(manifest.path),
        "kind": "portable" if is_portable else manifest.kind,
        "is_loaded": is_loaded,
    }


def timeouts(plugins: Any) -> dict[str, int]:
    """Return how many seconds a callback gets, on each hook that has a limit."""
    if not hasattr(plugins, "_resolve_hook_callback_timeout"):
        return {}
    seconds = plugins._resolve_hook_callback_timeout()
    dispatch = importlib.import_module("hermes_cli.plugins_dispatch")
    return {
        hook: math.ceil(seconds)
        for hook in plugins.VALID_HOOKS
        if dispatch._hook_uses_callback_timeout(hook, seconds)
    }


def managed_env() -> str | None:
    """Return the path of the administrator's `.env`, if that sets any variable."""
    if not importlib.util.find_spec("hermes_cli.managed_scope"):
        return None
    scope = importlib.import_module("hermes_cli.managed_scope")
    return str(scope.get_managed_dir() / ".env") if scope.load_managed_env() else None


def serves_all_profiles(plugins: Any) -> bool:
    """Whether a gateway would run the root profile's plugins for every profile."""
    if hasattr(plugins, "_plugin_managers_by_home"):
        return False
    # Reading the gateway's settings would otherwise load the plugins.
    plugins.discover_plugins = lambda **_: None
    importlib.import_module("hermes_cli.env_loader").load_hermes_dotenv()
    config = importlib.import_module("gateway.config").load_gateway_config()
    return bool(getattr(config, "multiplex_profiles", False))


if __name__ == "__main__":
    main()
