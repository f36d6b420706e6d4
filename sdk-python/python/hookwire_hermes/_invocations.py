"""The handlers that Hermes calls for a plugin's tools and commands.

Each passes its call to the broker once, and waits until the plugin has answered, its
time limit has run out, or the user has stopped the work.
"""

import argparse
import json
import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from hookwire import Envelope
from hookwire._gateway import is_on_event_loop
from hookwire._native import Client, encode
from hookwire_hermes._compat import threads, tool_calls
from hookwire_hermes._contexts import SavedContexts
from hookwire_hermes._scopes import ScopeTracker
from hookwire_hermes._verdicts import executing_call_id

log = logging.getLogger("hookwire")

# How long a plugin may take to say whether a tool is to be offered.
AVAILABILITY_SECONDS = 5.0


class InvocationError(Exception):
    """A plugin gave no result. The message has the cause and the remedy."""


class Invoker:
    """Runs the provisions of one plugin in one profile."""

    def __init__(
        self,
        client: Client,
        scopes: ScopeTracker,
        contexts: SavedContexts,
        *,
        profile: str,
        plugin: str,
    ) -> None:
        self._client = client
        self._scopes = scopes
        self._contexts = contexts
        self._profile = profile
        self._plugin = plugin

    def start(self, deadline: float) -> bool:
        """Waits for the plugin to start. Returns whether it has declared anything."""
        try:
            return bool(self._invoke("", "", {}, lambda: time.monotonic() > deadline))
        except InvocationError as error:
            log.warning("%s offers nothing yet: %s", self._plugin, error)
            return False

    def is_available(self, tool: str) -> bool:
        """Asks whether a conditional tool is to be offered."""
        deadline = time.monotonic() + AVAILABILITY_SECONDS
        try:
            answer = self._invoke(
                "availability", tool, {}, lambda: time.monotonic() > deadline
            )
        except InvocationError:
            # A call then says why the plugin is down, which a missing tool would not.
            return True
        return bool(answer)

    def run_tool(self, name: str, /, args: object, **keywords: Any) -> object:
        """Returns a tool's result in a form that Hermes takes."""
        payload = {key: keywords.get(key) for key in ("task_id", "user_task")}
        try:
            result = self._invoke(
                "tool",
                name,
                {"args": args, **payload},
                threads.is_interrupted,
                str(keywords.get("session_id") or ""),
            )
        except InvocationError as error:
            return json.dumps({"error": str(error)}, ensure_ascii=False)
        if tool_calls.is_accepted_result(result):
            return result
        return json.dumps(result, ensure_ascii=False)

    def run_command(self, name: str, text: str = "") -> object:
        """Returns a slash command's reply, or in a gateway a coroutine that does."""
        if is_on_event_loop():
            return self._run_command_off_loop(name, text)
        return self._reply(name, text, lambda: False)

    def set_up_subcommand(self, name: str, parser: argparse.ArgumentParser) -> None:
        """Makes a parser leave all its words, even `--help`, to the plugin."""

        def take_every_word(
            args: list[str], _namespace: object = None
        ) -> tuple[argparse.Namespace, list[str]]:
            words = list(args)
            return argparse.Namespace(func=lambda _: self._exit(name, words)), []

        vars(parser)["parse_known_args"] = take_every_word

    async def _run_command_off_loop(self, name: str, text: str) -> str | None:
        # Importing asyncio is slow, and the command line never comes here.
        import asyncio

        abandoned = threading.Event()
        try:
            return await asyncio.to_thread(self._reply, name, text, abandoned.is_set)
        finally:
            abandoned.set()

    def _reply(
        self, name: str, text: str, is_cancelled: Callable[[], bool]
    ) -> str | None:
        try:
            reply = self._invoke("command", name, {"text": text}, is_cancelled)
        except InvocationError as error:
            # A gateway only logs an exception, and then tells the human nothing of use.
            return str(error)
        return None if reply is None else str(reply)

    def _exit(self, name: str, words: list[str]) -> None:
        try:
            result = self._invoke("subcommand", name, {"argv": words}, lambda: False)
        except Exception as error:
            sys.exit(str(error))
        if not isinstance(result, dict):
            sys.exit(f"hookwire's plugin `{self._plugin}` gave no object; fix it")
        print(result.get("stdout") or "", end="")
        print(result.get("stderr") or "", end="", file=sys.stderr)
        sys.exit(result.get("exit_code") or 0)

    def _invoke(
        self,
        kind: str,
        name: str,
        payload: dict[str, Any],
        is_cancelled: Callable[[], bool],
        session_id: str = "",
    ) -> object:
        """Raises the plugin's own exception, or `InvocationError` if it gave none."""
        envelope = self._envelope(kind, name, session_id)
        with self._contexts.during(envelope):
            value, failure, message = self._client.invoke(
                (self._plugin, kind, name), envelope, encode(payload), is_cancelled
            )
        if not failure:
            return json.loads(value or b"null")
        if failure != "error":
            raise InvocationError(message)
        # Hermes words a handler's exception by its class, as it would have in-process.
        class_name, separator, text = message.partition(": ")
        if not (separator and class_name.isidentifier()):
            class_name, text = "PluginError", message
        raise type(class_name, (Exception,), {})(text)

    def _envelope(self, kind: str, name: str, session_id: str) -> Envelope:
        tool = name if kind == "tool" else ""
        call_id = (tool and executing_call_id()) or f"hookwire-{uuid.uuid4().hex}"
        envelope = Envelope("", self._profile, session_id, call_id=call_id, tool=tool)
        scope = self._scopes.current(session_id)
        # A turn of another profile must not lend its ids.
        if scope.profile != self._profile:
            return envelope
        return envelope._replace(
            session_id=scope.session_id,
            turn_id=scope.turn_id,
            parent_session_id=scope.parent_session_id,
        )
