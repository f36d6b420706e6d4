"""What ties a trace to the world around it: its parent, its kanban task, its scores."""

import json
import re
import sys
from pathlib import Path

import yaml

from rig import ROOT, until
from rig.broker import Broker
from rig.hermes import Hermes
from rig.tracing import recording, replay, tracing

JUDGE = {
    "command": [sys.executable, str(Path(__file__).with_name("rig") / "judge.py")],
    "hooks": {"post_llm_call": "observe", "on_session_finalize": "observe"},
}


def traceparent(digit):
    return f"00-{digit * 32}-{digit * 16}-01"


def test_a_turn_has_its_requests_or_its_processs_parent_and_a_worker_links_to_it(
    model, version, langfuse
):
    def turns():
        return [span for span in langfuse.spans if span.name == "Hermes turn"]

    def script_the_worker():
        task = json.loads(model.results(making)[0])["task_id"]
        model.scripts[task] = [[("kanban_complete", {"summary": "Finished."})]]
        return "Made."

    tracer = {"builtin": "tracer", "config": langfuse.keys("{profile}")}
    with Broker({"tracer": tracer}, {"*": ["tracer"]}) as broker:
        hermes = Hermes(
            broker,
            model,
            ["alpha"],
            version=version,
            toolsets=["kanban"],
            platform_toolsets={"api_server": ["kanban"]},
            tools={"tool_search": {"enabled": "off"}},
            kanban={
                "dispatch_interval_seconds": 1,
                "auto_decompose": False,
                # Otherwise the task's end wakes its session, which adds a turn.
                "auto_subscribe_on_create": False,
            },
        )
        task = {"title": "A task", "assignee": "alpha"}
        making = model.script([("kanban_create", task)], script_the_worker)
        with hermes.gateway(TRACEPARENT=traceparent("1")) as chat:
            chat("default", making, "asked", traceparent=traceparent("2"))
            chat("default", model.script(), "plain")
            until(lambda: len(turns()) == 3, "the worker's turn arrives")

    asked, plain = (turn for turn in turns() if turn.project == "default")
    (worker,) = (turn for turn in turns() if turn.project == "alpha")
    assert (asked.trace, asked.parent) == ("2" * 32, "2" * 16)
    assert (plain.trace, plain.parent) == ("1" * 32, "1" * 16)
    assert asked.attributes["internal.as_root"]
    assert "Tool: kanban_create" in langfuse.tree(asked)["Hermes turn"]
    assert worker.links == [(asked.trace, asked.id)]
    assert worker.attributes["metadata.kanban_created_by_trace"] == asked.trace


def test_scores_and_notes_reach_their_turn_after_its_host_has_ended(langfuse):
    judge = {**JUDGE, "callbacks": ["score"]}
    config = {"environment": "Staging", "otlp": {"endpoint": langfuse.url}}
    with tracing(langfuse, {"judge": judge, "ungranted": JUDGE}, config) as broker:
        replay(broker, recording("oneshot"))
        until(lambda: len(langfuse.scores) == 4 and len(langfuse.spans) == 12)
        warnings = broker.plugin("default", "ungranted")["warnings"]
    assert "the callback `score`, which was refused" in warnings[0]
    root = langfuse.roots(1)[0]
    assert [
        (score["name"], score["dataType"], score["value"], score["comment"])
        for score in langfuse.scores
    ] == [
        ("length", "NUMERIC", 0.5, "Short, with [REDACTED]"),
        ("is_polite", "BOOLEAN", 1, None),
        ("tone", "CATEGORICAL", "dry", None),
        ("note", "TEXT", "n" * 500, "n" * 600),
    ]
    assert {
        (score["traceId"], score["environment"], score["metadata"]["plugin"])
        for score in langfuse.scores
    } == {(root.trace, "staging", "judge")}

    (as_span,) = (span for span in langfuse.spans if span.name == "score length")
    assert as_span.attributes["gen_ai.evaluation.score.value"] == 0.5
    assert as_span.parent == root.id


def test_the_manuals_judge_scores_an_answer():
    page = (ROOT / "docs/tracing.md").read_text()
    blocks = dict(re.findall(r"```([\w ]+)\n(.*?)```", page, re.DOTALL))
    plugins = yaml.safe_load(blocks["yaml judge"])["plugins"]
    plugins["judge"]["command"][0] = sys.executable
    broker = Broker(plugins, {"work": list(plugins)})
    (broker.home / "judge.py").write_text(blocks["python"])
    with broker:
        broker.emit("post_llm_call", "work", session_id="s", assistant_response="sorry")
        scores = [event["payload"] for event in broker.events("work", count=2)]
    assert [
        (it["plugin"], it["name"], it["value"], it["comment"]) for it in scores
    ] == [
        ("judge", "is_brief", True, None),
        ("judge", "note", None, "The agent apologised."),
    ]
