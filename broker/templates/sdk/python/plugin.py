"""A guard that blocks forced pushes."""

import hookwire
from hookwire.hooks import PreToolCall

plugin = hookwire.Plugin()


@plugin.decide("pre_tool_call")
def no_force(event: PreToolCall) -> hookwire.Answer:
    if event.tool_name != "terminal":
        return hookwire.allow()
    # An exception fails the call, which blocks it. Allowing what cannot be read would
    # let through everything that this guard has not foreseen.
    words = event.args["command"].split()
    if "push" in words and ("--force" in words or "-f" in words):
        return hookwire.block("No forced pushes.")
    return hookwire.allow()


if __name__ == "__main__":
    plugin.run()
