"""The guards that need no code, under real Hermes."""

import json

from rig import until
from rig.broker import Broker
from rig.hermes import Hermes
from rig.model import terminal

HANDOFF = {
    "type": "object",
    "required": ["metadata"],
    "properties": {
        "metadata": {
            "type": "object",
            "required": ["tests_run"],
            "properties": {"tests_run": {"type": "integer"}},
        }
    },
}


def test_a_kanban_workers_invalid_metadata_is_refused_before_the_task_is_done(
    model, version
):
    rule = {
        "when": 'tool == "kanban_complete"',
        "schema": HANDOFF,
        "block": "Fix the handoff.",
    }
    plugins = {"rules": {"builtin": "policy", "config": {"rules": [rule]}}}
    with Broker(plugins, {"default": [], "alpha": ["rules", "audit"]}) as broker:
        hermes = Hermes(
            broker,
            model,
            ["alpha"],
            version=version,
            kanban={"dispatch_interval_seconds": 1, "auto_decompose": False},
        )
        task = json.loads(
            hermes.run("kanban", "create", "A task", "--assignee", "alpha", "--json")
        )["id"]
        model.scripts[task] = [
            [
                (
                    "kanban_complete",
                    {"summary": "Invalid.", "metadata": {"tests_run": "some"}},
                )
            ],
            [("kanban_complete", {"summary": "Valid.", "metadata": {"tests_run": 3}})],
        ]
        with hermes.gateway():
            until(
                lambda: any(
                    event["hook"] == "on_session_finalize"
                    for event in broker.events("alpha")
                )
            )
        verdicts = [
            event["decision"]["verdict"]
            for event in broker.events("alpha", "pre_tool_call")
        ]
        assert verdicts == ["block", "allow"]
        summaries = [
            event["payload"]["summary"]
            for event in broker.events("alpha", "kanban_task_completed")
        ]
        assert summaries == ["Valid."]
        refusal = next(
            message["content"]
            for message in json.loads(model.heard(task))[-1]["messages"]
            if message["role"] == "tool"
        )
        assert "Fix the handoff." in refusal
        assert "tests_run" in refusal


def test_a_secret_in_terminal_output_never_reaches_the_model(model, version):
    secret = "ghp_" + "Marker01" * 4 + "abcd"
    plugins = {"redact": {"builtin": "redact"}}
    profiles = {"default": [], "alpha": ["redact"]}
    with Broker(plugins, profiles) as broker:
        hermes = Hermes(broker, model, ["alpha"], version=version)
        (hermes.work / "notes").write_text(f"before {secret} after\n")
        unguarded = model.script(terminal("cat notes"))
        guarded = model.script(terminal("cat notes"))
        # Hermes masks some secrets by itself, which would hide whether the plugin does.
        hermes.run("-z", unguarded, HERMES_REDACT_SECRETS="false")
        hermes.run("-p", "alpha", "-z", guarded, HERMES_REDACT_SECRETS="false")
        assert secret in model.heard(unguarded)
        assert "Marker01" not in model.heard(guarded)
        assert " after" in model.results(guarded)[0]
