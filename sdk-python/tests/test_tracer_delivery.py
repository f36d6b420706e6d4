"""The tracer loses no span and repeats none, whatever its backends or its broker do."""

import json
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse,
)

import hookwire
from rig import PATIENCE, until
from rig.backends import Langfuse
from rig.broker import Broker
from rig.tracing import detail, recording, replay, save, tracing, write_env


@pytest.fixture
def collector():
    with Langfuse() as server:
        yield server
        server.shutdown()


def ids(backend):
    """Returns the ids of a backend's spans, of which none may have come twice."""
    found = [span.id for span in backend.spans]
    assert len(found) == len(set(found))
    return set(found)


def stored_for(broker, backend):
    with closing(
        sqlite3.connect(broker.home / "data/tracer/default/spans.sqlite")
    ) as db:
        query = "SELECT count(*) FROM waiting WHERE backend = ?"
        return db.execute(query, [backend]).fetchone()[0]


def copies(name, count):
    """Returns a recording several times over, each with sessions of its own."""
    text = json.dumps(
        [event for event in recording(name) if event["hook"] != "pre_api_request"]
    )
    return [
        event
        for n in range(count)
        for event in json.loads(text.replace("20261225_", f"{n}_"))
    ]


def test_spans_wait_through_any_answer_that_is_not_about_them(langfuse):
    heard = []
    langfuse.answers = [
        (500, {}, b""),
        (400, {}, b"Client sent an HTTP request to an HTTPS server."),
        (200, {}, b"<!doctype html><title>Sign in</title>"),
        lambda: heard.append(time.time()) or (429, {"Retry-After": 5}, b""),
        lambda: heard.append(time.time()),
    ]
    with tracing(langfuse, delivery="durable") as broker:
        replay(broker, recording("delegate"))
        tracer = broker.plugin("default", "tracer")
    assert heard[1] - heard[0] >= 5
    (root,) = langfuse.roots(1)
    assert json.dumps(langfuse.tree(root)).count('{"Subagent": ["LLM call 1"') == 2
    assert len(ids(langfuse)) == 17
    assert "incomplete" not in str(langfuse.spans)
    assert sum(hook["failures"] for hook in tracer["hooks"]) == 0


def test_only_the_span_that_is_refused_is_dropped_and_it_is_counted(langfuse):
    langfuse.refused_name = "Tool: terminal"
    with tracing(langfuse) as broker:
        replay(broker, recording("oneshot"))
        assert [langfuse.tree(root) for root in langfuse.roots(1)] == [
            {"Hermes turn": ["LLM call 1", "LLM call 2"]}
        ]
        tracer = broker.plugin("default", "tracer")
        assert sum(hook["failures"] for hook in tracer["hooks"]) == 2
        assert "spans dropped: 1, " in tracer["warnings"][0]

        partial = {"rejected_spans": 2, "error_message": "too old"}
        body = ExportTraceServiceResponse(partial_success=partial).SerializeToString()
        langfuse.answers = [(200, {}, body)]
        replay(broker, recording("kill9")[:2])
        tracer = detail(broker, "rejected 2 spans: too old")
        assert "spans dropped: 3, " in tracer["warnings"][0]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"LANGFUSE_SECRET_KEY": "sk-lf-mistyped"}, "rejects the keys"),
        ({"LANGFUSE_SECRET_KEY": "mistyped"}, "starts with sk-lf-"),
        ({"LANGFUSE_SAMPLE_RATE": "half"}, "must be a number"),
        (None, "has no keys"),
    ],
)
def test_spans_wait_for_a_setting_to_be_corrected(langfuse, wrong, words):
    env_from = {"file": "{profile_home}/.env", "keys": ["LANGFUSE_*"]}
    tracer = {"builtin": "tracer", "delivery": "durable", "env_from": env_from}
    right = {
        "LANGFUSE_PUBLIC_KEY": "pk-lf-a",
        "LANGFUSE_SECRET_KEY": "sk-lf-a",
        "LANGFUSE_BASE_URL": langfuse.url,
    }
    broker = Broker({"tracer": tracer}, {"default": ["tracer"]})
    write_env(broker, "default", **{**right, **(wrong or {})})
    with broker:
        if not wrong:
            replay(broker, recording("oneshot"))
            langfuse.spans = []
            write_env(broker, "default")
            broker.run("reload")
        broker.run("replay", save(broker, copies("oneshot", 12)))
        detail(broker, words)
        until(lambda: broker.plugin("default", "tracer")["retrying"])
        write_env(broker, "default", **right)
        broker.run("reload")
        langfuse.roots(12)
    assert len(ids(langfuse)) == 12 * 4


@pytest.mark.parametrize("victim", ["tracer", "broker"])
def test_a_backend_that_is_down_holds_up_no_other_and_catches_up_after_a_restart(
    langfuse, collector, victim
):
    collector.answers = [(500, {}, b"")] * 999
    config = {"otlp": {"endpoint": collector.url}}
    with tracing(langfuse, config=config, delivery="durable") as broker:
        # These are more events than the broker leaves unacknowledged.
        replay(broker, copies("tools", 40))
        langfuse.roots(40)
        tracer = detail(broker, "answers 500")
        # A kill between a backend's answer and the note of that would repeat a batch.
        until(lambda: stored_for(broker, "langfuse") == 0)
        if victim == "tracer":
            os.kill(tracer["pid"], signal.SIGKILL)
        else:
            broker.end(signal.SIGKILL)
            broker.start()
        collector.answers = []
        collector.roots(40)
    assert ids(collector) == ids(langfuse)


def test_an_unlisted_profiles_stored_spans_are_sent_by_the_next_broker(
    langfuse, collector
):
    collector.answers = [(404, {}, b"")] * 999
    with tracing(langfuse, config={"otlp": {"endpoint": collector.url}}) as broker:
        replay(broker, [{**event, "profile": "new"} for event in recording("oneshot")])
        broker.end(signal.SIGTERM)
        collector.answers = []
        broker.start()
        collector.roots(1)
        until(lambda: not (broker.home / "data/tracer/new/busy").exists())
    assert ids(collector) == ids(langfuse)


def test_scores_that_need_a_request_each_do_not_wait_for_a_batch_each(langfuse):
    env = {"LANGFUSE_FLUSH_INTERVAL": "3600", "LANGFUSE_FLUSH_AT": "8"}
    score = ("on_score", {"session_id": "s", "name": "a", "value": 1})
    with tracing(langfuse, env=env) as broker:
        broker.replay("default", *[score] * 8)
        until(lambda: len(langfuse.scores) == 8)


def test_a_score_that_has_no_route_holds_up_no_span(langfuse):
    langfuse.answers = [(404, {}, b"")]
    with tracing(langfuse) as broker:
        broker.emit("on_score", "default", session_id="s", name="a", value=1)
        detail(broker, "takes spans, but answers 404 Not Found to a score")
        replay(broker, recording("oneshot"))
    assert len(ids(langfuse)) == 4


def test_a_tracer_with_stored_spans_is_not_stopped_for_being_idle(langfuse, collector):
    collector.answers = [(500, {}, b"")] * 4
    config = {**langfuse.keys("a"), "otlp": {"endpoint": collector.url}}
    plugins = {"tracer": {"builtin": "tracer", "config": config}}
    limits = {"resident_plugins": 1, "idle": "1s"}
    with Broker(plugins, {"default": ["audit", "tracer"]}, limits=limits) as broker:
        replay(broker, recording("oneshot"))
        collector.roots(1)
        detail(broker, "stopped while idle")
    assert ids(collector) == ids(langfuse)


def test_events_that_come_again_after_a_restart_repeat_no_generation(langfuse):
    # The turn's first event is held until the turn ends, so it is sure to come again.
    turn = {"session_id": "s", "turn_id": "t"}
    request = {**turn, "usage": {"input_tokens": 9}, "ended_at": 1, "model": "gpt-4o"}
    with tracing(langfuse, delivery="durable") as broker:
        gateway = hookwire.Gateway(broker.home)
        gateway.fire("post_api_request", "default", request)
        until(lambda: langfuse.spans)
        broker.end(signal.SIGTERM)
        broker.start()
        gateway.fire("post_llm_call", "default", turn)
        gateway.fire("on_session_end", "default", {**turn, "completed": True})
        gateway.close(PATIENCE)
        (root,) = langfuse.roots(1)
    assert langfuse.tree(root) == {"Hermes turn": ["LLM call 0"]}


def test_a_damaged_store_is_named_and_stops_no_span(langfuse, collector):
    with tracing(langfuse, config={"otlp": {"endpoint": collector.url}}) as broker:
        store = broker.home / "data/tracer/default/spans.sqlite"
        store.write_text("not a database " * 99)
        replay(broker, recording("oneshot"))
        detail(broker, f"it cannot use {store}")
        assert len(ids(collector)) == len(ids(langfuse)) == 4
        store.unlink()
        replay(broker, copies("oneshot", 1))
        until(lambda: broker.plugin("default", "tracer")["state"] == "ready")


def test_a_silent_backend_leaves_the_backlog_in_the_broker_and_loses_nothing(
    langfuse,
):
    answering = threading.Event()
    langfuse.answers = [lambda: answering.wait(PATIENCE) and (503, {}, b"")] * 99
    with tracing(langfuse, env={"LANGFUSE_TIMEOUT": "3"}) as broker:
        broker.run("replay", save(broker, copies("tools", 150)))
        tracer = detail(broker, "is unreachable")
        resident = Path(f"/proc/{tracer['pid']}/statm").read_text().split()[1]
        assert tracer["queued"] > 4000
        assert int(resident) * os.sysconf("SC_PAGE_SIZE") < 100 << 20
        langfuse.answers = []
        answering.set()
        assert len(langfuse.roots(150)) == 150
        until(lambda: broker.plugin("default", "tracer")["state"] == "ready")


@pytest.mark.parametrize("victim", ["tracer", "broker"])
def test_with_durable_delivery_a_restart_in_mid_turn_loses_no_span(langfuse, victim):
    events = recording("delegate")
    with tracing(langfuse, delivery="durable") as broker:
        replay(broker, events)
        whole = {(span.id, span.parent, span.name) for span in langfuse.spans}
        langfuse.spans = []
        gateway = hookwire.Gateway(broker.home)
        for index, event in enumerate(events):
            gateway.fire(event["hook"], "default", event["payload"])
            if index == 25:
                assert gateway.flush(PATIENCE)
                until(lambda: langfuse.spans)
                if victim == "tracer":
                    os.kill(broker.plugin("default", "tracer")["pid"], signal.SIGKILL)
                else:
                    broker.end(signal.SIGKILL)
                    broker.start()
        gateway.close(PATIENCE)
        langfuse.roots(1)
    assert {(span.id, span.name) for span in langfuse.spans} == {
        (id, name) for id, _, name in whole
    }
    assert {span.parent for span in langfuse.spans} <= {
        "",
        *(span.id for span in langfuse.spans),
    }
    assert not any("metadata.incomplete" in span.attributes for span in langfuse.spans)


def test_a_stopping_broker_has_the_last_spans_sent(langfuse):
    with tracing(langfuse) as broker:
        broker.run("replay", save(broker, recording("oneshot")))
        broker.end(signal.SIGTERM)
        assert len(langfuse.spans) == 4
        assert "left undelivered" not in broker.log()
