"""The Python SDK of hookwire, which runs an AI agent's hook plugins as sidecars.

To write a plugin, start with `Plugin`. A handler receives an `Event` and returns an
`Answer`, or None if it has no objection:

    import hookwire

    plugin = hookwire.Plugin()

    @plugin.decide("pre_tool_call")
    def no_force(event):
        if "--force" in event.args.get("command", ""):
            return hookwire.block("No forced pushes.")

    plugin.run()

`hookwire.hooks` has a type for each hook's events, and `hookwire.testing` tests a
plugin without a broker.

To send an agent's hooks to the broker, start with `Gateway`, whose `fire` method
returns the `Decision` of all the plugins together.

The protocol itself is implemented by the Rust SDK, which `_native` wraps. This package
loads inside Hermes's environment, so it depends only on the standard library.
"""

import pkgutil

from hookwire import hooks
from hookwire._answer import Answer, Retry, add_context, allow, ask, block, replace
from hookwire._event import Call, Event, Gap, Profile
from hookwire._gateway import Envelope, Gateway
from hookwire._hold import Hold
from hookwire._host import Host, HostError
from hookwire._native import Decision
from hookwire._plugin import Plugin

# Stubs that are generated from the protocol's files are the package `hookwire.v1`. This
# lets Python find them in any folder on its path.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "Answer",
    "Call",
    "Decision",
    "Envelope",
    "Event",
    "Gap",
    "Gateway",
    "Hold",
    "Host",
    "HostError",
    "Plugin",
    "Profile",
    "Retry",
    "add_context",
    "allow",
    "ask",
    "block",
    "hooks",
    "replace",
]
