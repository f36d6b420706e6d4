"""Carries the `traceparent` of a request to Hermes's API server to the request's turn.

Hermes passes no header to any hook, and runs a turn on a thread that gets none of the
request's context. So the server's check of a request's key is patched to note the
header, and the event loop is patched to hand that one value to its threads.
"""

import functools
import importlib
import logging
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

log = logging.getLogger("hookwire")

SERVER_MODULE = "gateway.platforms.api_server"
# A valid header has 55 characters, and one of a later version may have more.
MAX_CHARACTERS = 200

traceparent: ContextVar[str] = ContextVar("hookwire_traceparent", default="")


@functools.cache
def patch_server() -> None:
    """Patches the server now, or once it is imported, which only a gateway does."""
    if SERVER_MODULE in sys.modules:
        # This waits if another thread is still importing the module.
        _patch(importlib.import_module(SERVER_MODULE))
    else:
        sys.meta_path.insert(0, _PatchOnImport)


class _PatchOnImport:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, _target: object = None, /
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == SERVER_MODULE else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch(module)

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


def _patch(module: ModuleType) -> None:
    server: Any = getattr(module, "APIServerAdapter", None)
    check_key = getattr(server, "_check_auth", None)
    if check_key is None:
        log.warning("a request's traceparent does not reach traces in this Hermes")
        return

    @functools.wraps(check_key)
    def note_and_check_key(
        self: object, request: Any, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            _note(request.headers.get("traceparent", ""))
        except Exception:
            # A trace's parent is no reason to fail a request.
            log.exception("cannot pass a request's traceparent on")
        return check_key(self, request, *args, **kwargs)

    server._check_auth = note_and_check_key


def _note(header: str) -> None:
    # Importing asyncio is slow, and the command line never comes here.
    import asyncio

    is_usable = header.isascii() and len(header) <= MAX_CHARACTERS
    traceparent.set(header if is_usable else "")
    if not traceparent.get():
        return
    loop = asyncio.get_running_loop()
    if getattr(loop.run_in_executor, "func", None) is not _run_in_executor:
        patched = functools.partial(_run_in_executor, loop.run_in_executor)
        vars(loop)["run_in_executor"] = patched


def _run_in_executor(
    original: Callable[..., object],
    executor: object,
    func: Callable[..., object],
    *args: object,
) -> object:
    header = traceparent.get()
    if not header:
        return original(executor, func, *args)

    def run_with_header() -> object:
        # The thread goes on to serve other requests.
        token = traceparent.set(header)
        try:
            return func(*args)
        finally:
            traceparent.reset(token)

    return original(executor, run_with_header)
