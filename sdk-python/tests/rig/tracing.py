"""A broker with a tracer, and the recordings that are fed to it."""

import gzip
import json
import lzma
from contextlib import contextmanager

from rig import ROOT, until
from rig.broker import Broker


def recording(name):
    (path,) = (ROOT / "broker/recordings").glob(f"{name}.*")
    with (gzip if path.suffix == ".gz" else lzma).open(path) as lines:
        return [json.loads(line) for line in lines]


def save(broker, events):
    path = broker.home / "replayed.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@contextmanager
def tracing(langfuse, plugins=None, config=None, **keys):
    tracer = {
        "builtin": "tracer",
        "config": {**langfuse.keys("{profile}"), **(config or {})},
        **keys,
    }
    plugins = {"tracer": tracer, **(plugins or {})}
    with Broker(plugins, {"*": list(plugins), "default": []}) as broker:
        yield broker


def replay(broker, events):
    """Returns once the tracer has acknowledged all of them."""
    broker.run("replay", save(broker, events))
    until(
        lambda: all(
            plugin["queued"] == 0
            for profile in broker.status()["profiles"]
            for plugin in profile["plugins"]
        )
    )


def edited(name, hook, **fields):
    return [
        {**event, "payload": {**event["payload"], **fields}}
        if event["hook"] == hook
        else event
        for event in recording(name)
    ]


def detail(broker, words, profile="default"):
    """Waits until the tracer's problem has these words, and returns its status."""

    def status():
        tracer = broker.plugin(profile, "tracer")
        return tracer if words in tracer["detail"] else None

    return until(status, f"the tracer says {words!r}")


def write_env(broker, profile, **variables):
    """Writes a profile's `.env`."""
    home = (
        broker.home / "hermes" / ("" if profile == "default" else f"profiles/{profile}")
    )
    home.mkdir(parents=True, exist_ok=True)
    lines = (f"{name}={value}\n" for name, value in variables.items())
    (home / ".env").write_text("".join(lines))
