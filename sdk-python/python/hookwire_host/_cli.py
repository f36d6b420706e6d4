"""The sidecar's command line, and how its process starts and exits.

The broker relies on three things here, whatever the plugin prints or leaves running:

- With `--describe`, stdout holds one line of JSON and nothing else.
- If the plugin cannot be loaded, the last line on stderr gives the cause and a remedy.
- When the sidecar stops, the plugin's `atexit` functions run, and the process exits.
"""

import argparse
import atexit
import functools
import json
import logging
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from hookwire import Event
from hookwire._dispatch import Dispatcher
from hookwire._handlers import Handlers
from hookwire._plugin import line_buffer_stdout
from hookwire_hermes._compat.callbacks import call_id_prefix
from hookwire_host import _subcommands
from hookwire_host._context import PluginContext
from hookwire_host._directives import OLDER_DIALECT
from hookwire_host._errors import LoadError
from hookwire_host._inspection import Inspection
from hookwire_host._loading import load
from hookwire_host._runner import CallbackRunner
from hookwire_host._surroundings import Surroundings

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2
# How long the plugin's threads get to end. The broker soon kills a process that does
# not exit, and `atexit` functions need most of that time, so this is short.
THREAD_GRACE_SECONDS = 0.2


def main() -> None:
    options = _parse_command_line()
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    line_buffer_stdout()
    request = _subcommands.take_request()
    if options.describe:
        _describe(options)
    plugin, _ = _load_or_exit(options)
    if request is None:
        _serve(plugin, options)
    else:
        _run_subcommand(plugin, request, options.dialect)


def _parse_command_line() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m hookwire_host", description="Runs a Hermes plugin as a sidecar."
    )
    parser.add_argument(
        "--describe",
        action="store_true",
        help="print what the plugin registers, as JSON, and exit",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="NAME",
        help="a hook or middleware to omit",
    )
    parser.add_argument(
        "--ignore-calls-of",
        action="append",
        default=[],
        metavar="PLUGIN",
        help="call no hook about the tools that this plugin runs",
    )
    parser.add_argument(
        "--expect",
        action="append",
        default=[],
        metavar="HOOK",
        help="a hook that the plugin must register",
    )
    parser.add_argument(
        "--cwd",
        choices=["event"],
        help="run each call in the working directory of its event's source",
    )
    parser.add_argument(
        "--dialect", help="the version of Hermes as which return values are read"
    )
    parser.add_argument(
        "target",
        help="an absolute folder, an entry point's name, "
        "or a plugin bundled with Hermes",
    )
    return parser.parse_args()


def _describe(options: argparse.Namespace) -> NoReturn:
    with os.fdopen(os.dup(STDOUT_DESCRIPTOR), "w") as real_stdout:
        # Whatever the plugin prints goes to stderr. Redirecting the descriptor, rather
        # than `sys.stdout`, also covers C code and child processes.
        os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
        plugin, sources = _load_or_exit(options)
        inspection = Inspection(plugin, sources)
        registration = plugin.registration()
        description = {
            "hooks": registration.hooks,
            "ignored": registration.ignored,
            "provisions": plugin.provisions.message(),
            "callbacks": inspection.callbacks(),
            "obstacles": inspection.obstacles(),
            "requires_env": plugin.manifest.required_variables(),
        }
        print(json.dumps(description), file=real_stdout)
    _exit_now(0)


def _load_or_exit(options: argparse.Namespace) -> tuple[PluginContext, list[Path]]:
    target = options.target
    surroundings = Surroundings(follows_folder=options.cwd == "event")
    try:
        return load(target, options.ignore, surroundings)
    except LoadError as error:
        _exit_with_load_error(target, str(error))
    except SystemExit as error:
        # The plugin's own exit code is kept, unless it would look like success.
        exit_code = 1
        if isinstance(error.code, int) and 0 < error.code < 256:
            exit_code = error.code
        reason = (
            f"it called sys.exit({error.code!r}); "
            "give it what it needs with `env` or `env_from`, or fix it"
        )
        _exit_with_load_error(target, reason, exit_code)
    except BaseException as error:
        traceback.print_exc()
        reason = f"it raised {type(error).__name__} ({error}); {_remedy_for(error)}"
        _exit_with_load_error(target, reason)


def _remedy_for(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return (
            f"install what it imports for {sys.executable}, "
            "or set `python` to an interpreter that has it"
        )
    return "fix it, or give it what it needs with `env` or `env_from`"


def _exit_with_load_error(target: str, reason: str, exit_code: int = 1) -> NoReturn:
    # The broker shows the last line of output. So the plugin's own output is flushed
    # first, and the message is joined into one line.
    sys.stdout.flush()
    message = f"Cannot load the Hermes plugin {target}: {reason}."
    print(" ".join(message.split()), file=sys.stderr)
    _exit_now(exit_code)


def _run_subcommand(
    plugin: PluginContext, request: _subcommands.Request, dialect: str | None
) -> None:
    connection = Connection(request.descriptor)
    plugin.call_back = functools.partial(_subcommands.call_back_through, connection)
    returned = _subcommands.run(plugin.subcommands, request)
    # Only later versions of Hermes take a handler's number for the exit code.
    if isinstance(returned, int) and dialect != OLDER_DIALECT:
        sys.exit(returned)


def _serve(plugin: PluginContext, options: argparse.Namespace) -> None:
    runner = CallbackRunner(
        plugin.callbacks, options.expect, plugin.surroundings, options.dialect
    )
    prefixes = tuple(map(call_id_prefix, options.ignore_calls_of))

    def is_ignored(event: Event) -> bool:
        return event.callback_depth > 0 and event.call_id.startswith(prefixes)

    # By default, SIGTERM would end the process before `atexit` functions ran.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        handlers = Handlers(
            deciders={"*": lambda it: None if is_ignored(it) else runner.decide(it)},
            observers={"*": lambda it: None if is_ignored(it) else runner.observe(it)},
            notices={"gap": runner.on_gap},
            provisions=plugin.provisions,
        )
        Dispatcher(handlers).serve(plugin.registration())
    except ConnectionError as error:
        sys.exit(str(error))
    finally:
        # A SIGTERM that follows a drain must not cut the plugin's last flush short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        _start_exit_timer()


def _start_exit_timer() -> None:
    """Ensures that `atexit` functions run even if a thread of the plugin never ends.

    Python runs them only after every non-daemon thread has ended.
    """

    def exit_without_threads() -> None:
        atexit._run_exitfuncs()
        _exit_now(0)

    timer = threading.Timer(THREAD_GRACE_SECONDS, exit_without_threads)
    timer.daemon = True
    timer.start()
    # The function that is registered last runs first. So a normal exit cancels the
    # timer before the plugin's functions start, and they do not run twice.
    atexit.register(timer.cancel)


def _exit_now(code: int) -> NoReturn:
    """Exits at once, so the plugin can neither delay that nor print anything more."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
