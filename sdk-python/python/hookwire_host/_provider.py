"""The part of `ctx` that registers tools, commands and skills, and runs them."""

import functools
import json
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hookwire import Event
from hookwire._provisions import Invoker, Provisions, json_text
from hookwire_hermes._compat.tool_calls import is_accepted_result
from hookwire_host import _subcommands
from hookwire_host._callback import accepted_by, await_if_needed
from hookwire_host._subcommands import Subcommand
from hookwire_host._surroundings import Surroundings

log = logging.getLogger("hookwire")


class Provider:
    """Methods and their parameters must keep the names that they have in Hermes."""

    def __init__(self, provisions: Provisions, surroundings: Surroundings) -> None:
        self.provisions = provisions
        self.subcommands: dict[str, Subcommand] = {}
        self.surroundings = surroundings
        self._is_registering = True

    def register_tool(
        self,
        name: str,
        toolset: str = "",
        schema: Mapping[str, Any] | None = None,
        handler: Callable[..., object] | None = None,
        check_fn: Callable[[], object] | None = None,
        requires_env: object = None,
        is_async: bool = False,
        description: str = "",
        emoji: str = "",
        override: bool = False,
    ) -> None:
        self._add(
            "tool",
            name,
            functools.partial(_run_tool, name, handler),
            schema=json_text(schema or {}),
            toolset=str(toolset or ""),
            conditional=check_fn is not None,
            summary=str(description or ""),
            emoji=str(emoji or ""),
        )
        if check_fn is not None:
            is_available = self._in_surroundings(lambda _: _is_available(check_fn))
            self.provisions.handlers["availability", name] = is_available

    def register_command(
        self,
        name: str,
        handler: Callable[[str], object],
        description: str = "",
        args_hint: str = "",
        argument_mode: str | None = None,
    ) -> None:
        def run(event: Event) -> str | None:
            reply = await_if_needed(handler(event.payload.get("text") or ""))
            return str(reply) if reply else None

        self._add(
            "command",
            name.lower().strip().lstrip("/").replace(" ", "-"),
            run,
            description=str(description or ""),
            args_hint=str(args_hint or ""),
        )

    def register_cli_command(
        self,
        name: str,
        help: str,
        setup_fn: Callable[..., object],
        handler_fn: Callable[..., object] | None = None,
        description: str = "",
    ) -> None:
        self.subcommands[name] = Subcommand(description, setup_fn, handler_fn)
        run = functools.partial(_subcommands.run_in_child, name)
        self._add("subcommand", name, run, description=str(help or ""))

    def register_skill(
        self,
        name: str,
        path: Path,
        description: str = "",
        frontmatter: Mapping[str, Any] | None = None,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ValueError(
                f"the skill's name {name!r} is not letters, digits, _ or -"
            )
        self._add(
            "skill",
            name,
            None,
            description=str(description or ""),
            content=Path(path).read_text(encoding="utf-8", errors="replace"),
            path=str(Path(path).absolute()),
            metadata=json_text(frontmatter) if frontmatter else "",
        )

    def _add(
        self, kind: str, name: str, run: Invoker | None, **fields: str | bool
    ) -> None:
        if not self._is_registering:
            # The broker is told the plugin's provisions only when the sidecar starts.
            problem = f"it registered the {kind} {name} too late for it to be offered"
            log.warning(problem)
            event = self.surroundings.latest_event
            if event is not None:
                event.report_problem(f"{problem}; leave the plugin in Hermes")
            return
        handler = None if run is None else self._in_surroundings(run)
        self.provisions.add(kind, name, handler, **fields)

    def _in_surroundings(self, run: Invoker) -> Invoker:
        return lambda event: self.surroundings.run(event, lambda: run(event))


def _is_available(check: Callable[[], object]) -> bool:
    try:
        return bool(check())
    except Exception as error:
        # Hermes, too, takes a check that raises for a no.
        log.warning("a tool's check raised %s", type(error).__name__)
        return False


def _run_tool(name: str, handler: Any, event: Event) -> object:
    keywords = {
        "task_id": event.payload.get("task_id"),
        "session_id": event.session_id or None,
        "user_task": event.payload.get("user_task"),
    }
    result = await_if_needed(handler(event.args, **accepted_by(handler, keywords)))
    if is_accepted_result(result):
        return result
    # Hermes refuses any other result, and tells the model so in this form.
    result_type = type(result).__name__
    refusal = {
        "error": f"Tool handler returned unsupported result type: {result_type}",
        "error_type": "tool_result_contract",
        "tool": name,
        "result_type": result_type,
    }
    return json.dumps(refusal, ensure_ascii=False)
