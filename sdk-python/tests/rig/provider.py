"""A plugin on the Python SDK that provides a little of everything, and calls back."""

import json
import os
import time

import hookwire

plugin = hookwire.Plugin()
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}


def note(event, **facts):
    with open(event.data_dir / "events.jsonl", "a") as notes:
        notes.write(json.dumps(facts) + "\n")


@plugin.tool(os.environ.get("TOOL", "shout"), "Shouts the text.", TEXT)
def shout(event):
    text = event.args["text"]
    note(event, text=text, session=event.session_id, call=event.call_id)
    match text.split(" ", 1):
        case ["raise", message]:
            raise ValueError(message)
        case ["crash"]:
            os._exit(1)
        case ["hang"]:
            while not event.is_cancelled:
                time.sleep(0.02)
            note(event, text="cancelled")
        case ["run", command]:
            return event.host.dispatch_tool("terminal", {"command": command})
        case ["ask", question]:
            return event.host.llm([{"role": "user", "content": question}])["text"]
        case ["inject", message]:
            return {"taken": event.host.inject_message(message)}
    return f"{text.upper()} in {event.profile}"


@plugin.command("shout", "Shouts the text.")
def shout_command(event):
    return f"{event.payload['text'].upper()} in {event.profile}"


@plugin.subcommand("shout", "Shouts its words.")
def shout_subcommand(event):
    return {"stdout": " ".join(event.payload["argv"]).upper(), "exit_code": 3}


@plugin.decide("pre_tool_call")
def call_back_without_end(event):
    if "loop" in event.args.get("command", ""):
        note(event, depth=event.callback_depth)
        return hookwire.block(event.host.dispatch_tool("terminal", event.args))
    return None


plugin.skill("manners", "When to shout.", "---\nname: manners\n---\nNever shout twice.")
plugin.run()
