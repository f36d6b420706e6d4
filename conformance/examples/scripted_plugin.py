"""The scripted test plugin, on the Python SDK."""

import time

import hookwire

plugin = hookwire.Plugin()
notes: list[str] = []
retried: set[str] = set()


@plugin.decide("*")
def follow(event: hookwire.Event) -> hookwire.Answer | None:
    script = event.payload.get("script", {})
    time.sleep((script.get("sleep_ms", 0) + script.get("stall_ms", 0)) / 1000)
    match script:
        case {"fail": True}:
            raise RuntimeError("as scripted")
        case {"retry_once_ms": delay} if event.id not in retried:
            retried.add(event.id)
            raise hookwire.Retry(after=delay / 1000)
        case {"note": note}:
            notes.append(note)
        case {"block": message}:
            return hookwire.block(message)
        case {"ask": message}:
            return hookwire.ask(message)
        case {"context": context}:
            return hookwire.add_context(context)
        case {"text": text}:
            return hookwire.replace(text)
        case {"dispatch": tool}:
            return hookwire.replace(event.host.dispatch_tool(tool, {}))
        case {"set": name}:
            return hookwire.replace({**event.args, name: True})
        case {"tell": "config"}:
            return hookwire.block(event.config["word"])
        case {"tell": "notes"}:
            told = " ".join(notes)
            notes.clear()
            return hookwire.block(told)
    return None


@plugin.observe("*")
def observe(event: hookwire.Event) -> None:
    follow(event)


@plugin.tool("scripted", "Follows a script.")
def run_tool(event: hookwire.Event) -> object:
    return (follow(event) or hookwire.allow()).value


@plugin.command("scripted", "Repeats its text.")
def repeat(event: hookwire.Event) -> object:
    return event.payload["text"]


@plugin.on_gap
def note_gap(_: hookwire.Gap) -> None:
    notes.append("gap")


plugin.run()
