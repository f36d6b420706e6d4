"""Registers one profile's provisions in Hermes, and keeps them in step with the plan.

A name that Hermes or one of its in-process plugins has stays theirs. The provision is
then left out, which the log and `hookwire doctor` report (promise P10).
"""

import functools
import hashlib
import json
import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hookwire._native import Client
from hookwire_hermes._compat import by_profile, registries
from hookwire_hermes._compat.profiles import home_profile
from hookwire_hermes._contexts import SavedContexts
from hookwire_hermes._invocations import Invoker
from hookwire_hermes._marker_file import hookwire_home
from hookwire_hermes._scopes import ScopeTracker

log = logging.getLogger("hookwire")

KINDS = ("tool", "command", "subcommand", "skill")
# How long Hermes's start waits for plugins that have yet to say what they provide.
START_SECONDS = 5.0
PLAN_POLL_SECONDS = 0.01

Fields = dict[str, Any]


class Offers:
    """What one profile's plugins offer through one plugin manager.

    The caller lets only one thread at a time use this.
    """

    def __init__(
        self,
        client: Client,
        scopes: ScopeTracker,
        contexts: SavedContexts,
        ctx: Any,
        profile: str,
    ) -> None:
        self._client = client
        self._ctx = ctx
        self._profile = profile
        self._invoker = functools.partial(
            Invoker, client, scopes, contexts, profile=profile
        )
        self._editing = functools.partial(
            by_profile.editing, ctx, profile, lambda: scopes.current().profile
        )
        # Each plugin's provisions, as last heard and as registered.
        self._known: dict[str, Fields] = {}
        self._registered: dict[str, Fields] = {}
        self._removers: dict[str, list[Callable[[], object]]] = {}
        # Why each provision that is not offered is left out, by plugin.
        self.problems: dict[str, list[str]] = {}

    def wait_for_plugins(self) -> None:
        """Waits for plugins that are starting, as Hermes lists its tools only once."""
        deadline = time.monotonic() + START_SECONDS
        for plugin, provisions in self._planned().items():
            if provisions is None and self._invoker(plugin=plugin).start(deadline):
                while self._is_pending(plugin) and time.monotonic() < deadline:
                    time.sleep(PLAN_POLL_SECONDS)

    def update(self) -> None:
        """Registers what the plan has now, and removes the rest."""
        known = {}
        for plugin, provisions in self._planned().items():
            # A plugin that is restarting keeps its tools, whose calls say so.
            provisions = provisions or self._known.get(plugin)
            if provisions:
                known[plugin] = provisions
        self._known = known

        for plugin in list(self._registered):
            if self._registered[plugin] != known.get(plugin):
                self._remove(plugin)
        for plugin, provisions in known.items():
            if plugin not in self._registered:
                self._register(plugin, provisions)

    def withdraw(self) -> None:
        """Removes everything from Hermes, until the next `update`."""
        for plugin in list(self._registered):
            self._remove(plugin)

    def _planned(self) -> dict[str, Fields | None]:
        providers = json.loads(self._client.providers(self._profile))
        return {provider["plugin"]: provider["provisions"] for provider in providers}

    def _is_pending(self, plugin: str) -> bool:
        return self._planned().get(plugin, {}) is None

    def _remove(self, plugin: str) -> None:
        del self._registered[plugin]
        self.problems.pop(plugin, None)
        with self._editing():
            for remove in self._removers.pop(plugin, []):
                remove()

    def _register(self, plugin: str, provisions: Fields) -> None:
        self._registered[plugin] = provisions
        ctx = registries.context_for(
            self._ctx, name=provisions["host_name"], key=provisions["host_id"]
        )
        for kind in KINDS:
            for fields in provisions[f"{kind}s"]:
                try:
                    with self._editing():
                        self._register_one(ctx, plugin, kind, fields)
                except Exception as error:
                    problem = f"its {kind} `{fields['name']}` is not offered: {error}"
                    log.warning("hookwire's plugin %s: %s", plugin, problem)
                    self.problems.setdefault(plugin, []).append(problem)

    def _register_one(self, ctx: Any, plugin: str, kind: str, fields: Fields) -> None:
        name = listed_name = fields["name"]
        if kind == "command":
            listed_name = name.lower().lstrip("/")
        elif kind == "skill":
            listed_name = f"{ctx.manifest.name}:{name}"
        elif kind == "subcommand" and self._profile != home_profile():
            # The command line belongs to the profile that the process started in.
            return
        if registries.is_taken(ctx, kind, listed_name):
            raise ValueError("Hermes, or a plugin in its process, has that name")

        invoker = self._invoker(plugin=plugin)
        if kind == "tool":
            handle = _register_tool(ctx, invoker, fields)
        elif kind == "command":
            run = functools.partial(invoker.run_command, name)
            hint = fields["args_hint"]
            handle = ctx.register_command(name, run, fields["description"], hint)
        elif kind == "subcommand":
            set_up = functools.partial(invoker.set_up_subcommand, name)
            handle = ctx.register_cli_command(name, fields["description"], set_up)
        else:
            metadata = json.loads(fields["metadata"] or "null")
            handle = registries.register_skill(
                ctx, name, _skill_file(fields), fields["description"], metadata
            )
        remove = registries.remover(ctx, kind, listed_name, handle)
        self._removers.setdefault(plugin, []).append(remove)


def _register_tool(ctx: Any, invoker: Invoker, tool: Fields) -> Any:
    name = tool["name"]
    is_available = functools.partial(invoker.is_available, name)
    return ctx.register_tool(
        name=name,
        toolset=tool["toolset"] or ctx.manifest.name,
        schema=json.loads(tool["schema"]),
        handler=functools.partial(invoker.run_tool, name),
        check_fn=is_available if tool["conditional"] else None,
        description=tool["summary"],
        emoji=tool["emoji"],
    )


def _skill_file(skill: Fields) -> Path:
    """Returns the plugin's own SKILL.md if this machine has it, and else a copy."""
    own = Path(skill["path"])
    # A plugin must not have Hermes read it a file that it could not read by itself.
    if (
        own.name == "SKILL.md"
        and own.is_file()
        and own.read_text(encoding="utf-8", errors="replace") == skill["content"]
    ):
        return own
    content = skill["content"].encode()
    # Hermes offers the files beside a SKILL.md too, so each gets a folder of its own.
    folder = hookwire_home() / "data" / "hermes.skills"
    file = folder / hashlib.sha256(content).hexdigest()[:32] / "SKILL.md"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=folder)
        with open(descriptor, "wb") as opened:
            opened.write(content)
        os.replace(draft, file)
    return file
