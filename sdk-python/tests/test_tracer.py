"""The tracer, fed recordings, against the stand-in for Langfuse."""

import gzip
import json
import lzma
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse,
)

import hookwire
from rig import HOOKWIRE, PATIENCE, ROOT, until
from rig.backends import Langfuse
from rig.broker import Broker, scripted

SECRET = "ghp_" + "Zq9X" * 9


@pytest.fixture
def langfuse():
    with Langfuse() as server:
        yield server
        server.shutdown()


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


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        (
            "approval",
            {
                "Hermes turn": [
                    "LLM call 1",
                    "LLM call 2",
                    {"Tool: terminal!": ["Approval", "Approval"]},
                ]
            },
        ),
        (
            "execute-code",
            {
                "Hermes turn": [
                    "LLM call 1",
                    "LLM call 2",
                    {"Tool: execute_code": ["Tool: terminal"]},
                ]
            },
        ),
        (
            "retry-exhaustion",
            {
                "Hermes turn!": [
                    "LLM call 1",
                    "LLM call 2!",
                    "LLM call 2!",
                    "LLM call 2!",
                    "Tool: terminal",
                ]
            },
        ),
        ("interrupt", {"Hermes turn!": ["LLM call 1", "Tool: terminal"]}),
        ("kill9", {"Hermes turn!": ["LLM call 1", "Tool: terminal!"]}),
    ],
)
def test_a_recording_gives_its_tree(langfuse, name, wanted):
    # These recordings time only their model requests, which so come first.
    with tracing(langfuse) as broker:
        replay(broker, recording(name))
    assert [langfuse.tree(root) for root in langfuse.roots(1)] == [wanted]
    assert len({span.id for span in langfuse.spans}) == len(langfuse.spans)
    incomplete = [
        span.name for span in langfuse.spans if "metadata.incomplete" in span.attributes
    ]
    assert incomplete == (["Tool: terminal", "Hermes turn"] if name == "kill9" else [])


def test_each_turn_is_one_trace_under_its_session_in_its_own_project(langfuse):
    events = edited("gateway", "pre_llm_call", sender_id="u1")
    with tracing(langfuse, config={"environment": "staging"}) as broker:
        replay(broker, events)
    turns = sorted(
        (event["profile"], event["payload"]["session_id"])
        for event in events
        if event["hook"] == "pre_llm_call"
    )
    roots = {span.trace: span for span in langfuse.roots(11)}
    traced = sorted(
        (span.project, span.attributes["session.id"]) for span in roots.values()
    )
    assert traced == turns
    for span in langfuse.spans:
        root = roots[span.trace]
        names = [
            "session.id",
            "user.id",
            "trace.metadata.profile",
            "trace.metadata.platform",
            "environment",
            "trace.name",
        ]
        wanted = [
            root.attributes["session.id"],
            "u1",
            span.project,
            "api_server",
            "staging",
            "Hermes turn",
        ]
        assert [span.attributes[name] for name in names] == wanted
        assert span.project == root.project
        assert root.start <= span.start <= span.end <= root.end


def test_subagents_hang_under_their_parent_and_are_sampled_with_it(langfuse):
    text = json.dumps(recording("delegate"))
    with tracing(langfuse, config={"sample_rate": 0.5}) as broker:
        replay(
            broker,
            [
                event
                for n in range(20)
                for event in json.loads(text.replace("20261225_", f"{n}_"))
            ],
        )
    roots = langfuse.roots(1)
    assert 3 < len(roots) < 17
    assert {span.trace for span in langfuse.spans} == {span.trace for span in roots}
    for root in roots:
        tree = json.dumps(langfuse.tree(root))
        assert tree.count('{"Subagent": ["LLM call 1", "LLM call 2"') == 2


def test_usage_arrives_exactly_times_are_the_events_and_an_unknown_cost_stays_absent(
    langfuse,
):
    usage = {
        "input_tokens": 70,
        "output_tokens": 20,
        "cache_read_tokens": 30,
        "cache_write_tokens": 8,
        "reasoning_tokens": 5,
    }
    with tracing(
        langfuse,
        config={
            "prices": {"claude-x": {"input": 1e6, "output": 2e6, "cache_read": 0.5e6}}
        },
    ) as broker:
        for model in ("mock", "claude-x"):
            events = edited(
                "kill9", "post_api_request", usage=usage, response_model=model
            )
            replay(broker, events)
    plain, claude = (span for span in langfuse.spans if span.name == "LLM call 1")
    cached = {
        "input": 70,
        "input_cached_tokens": 30,
        "input_cache_creation": 8,
        "total": 128,
    }
    assert json.loads(plain.attributes["usage_details"]) == {
        **cached,
        "output": 15,
        "output_reasoning_tokens": 5,
    }
    assert json.loads(claude.attributes["usage_details"]) == {**cached, "output": 20}
    assert "cost_details" not in plain.attributes
    assert json.loads(claude.attributes["cost_details"])["total"] == 70 + 15 + 8 + 40
    answered = events[3]["payload"]
    assert (plain.start, plain.end) == (
        int(answered["started_at"] * 1e9),
        int(answered["ended_at"] * 1e9),
    )
    assert (plain.trace, plain.id) == (claude.trace, claude.id)


def test_verdicts_say_who_blocked_or_rewrote_and_why(langfuse):
    plugins = {
        "guard": scripted({"pre_tool_call": "veto"}, block="b.txt"),
        "fix": scripted({"pre_tool_call": "transform"}, swap={"hello": "bye"}),
    }
    with tracing(langfuse, plugins) as broker:
        replay(broker, recording("tools"))
    rewrite, block = (
        span for span in langfuse.spans if span.attributes["type"] == "guardrail"
    )
    parents = {
        span.id: json.loads(span.attributes["input"])
        for span in langfuse.spans
        if span.attributes["type"] == "tool"
    }
    assert (rewrite.attributes["metadata.rewritten_by"], parents[rewrite.parent]) == (
        "fix",
        {"command": "echo bye"},
    )
    assert (
        block.attributes["metadata.decided_by"],
        block.error,
        parents[block.parent],
    ) == (
        "guard",
        "Not in default.",
        {"path": "b.txt"},
    )


def test_verdicts_name_the_rule_and_the_shadow_rules(langfuse):
    rules = [
        {"name": "trial", "mode": "shadow", "when": "size(commands) > 0", "ask": "?"},
        {"name": "no-b", "when": 'args.path == "b.txt"', "block": "Not b."},
    ]
    policy = {"builtin": "policy", "config": {"rules": rules}}
    with tracing(langfuse, {"rules": policy}) as broker:
        replay(broker, recording("tools"))
    named = {
        (
            span.attributes["metadata.verdict"],
            span.attributes.get("metadata.rule"),
            span.attributes.get("metadata.shadow_rules"),
        )
        for span in langfuse.spans
        if span.attributes["type"] == "guardrail"
    }
    assert named == {("allow", None, "trial:ask"), ("block", "no-b", None)}


def test_a_secret_reaches_neither_the_backend_nor_our_logs(langfuse):
    events = recording("retry-exhaustion")
    for payload in (event["payload"] for event in events):
        long = "x" * 11_980 + f" {SECRET}"
        planted = {
            "args": {"a": SECRET},
            "result": json.dumps({"a": long}),
            "user_message": long,
            "error": {"message": SECRET},
        }
        planted["request_messages"] = [{"role": "user", "content": SECRET}]
        payload.update(
            {name: value for name, value in planted.items() if name in payload}
        )
    with tracing(langfuse) as broker:
        replay(broker, events)
        said = broker.log() + broker.run("status")
    assert "Zq9X" not in said + str(langfuse.bodies)
    assert all("[REDACTED]" in str(vars(span)) for span in langfuse.spans)


def test_keys_come_from_each_profiles_own_file_and_status_says_who_exports_nothing(
    langfuse,
):
    tracer = {
        "builtin": "tracer",
        "env_from": {
            "file": "{profile_home}/.env",
            "keys": ["HERMES_LANGFUSE_*", "LANGFUSE_*"],
        },
    }
    broker = Broker(
        {"tracer": tracer},
        {"default": ["tracer"], "alpha": ["tracer"], "beta": ["tracer"]},
    )
    for profile, secret in [("alpha", "sk-lf-alpha"), ("beta", "sk-lf-mistyped")]:
        home = broker.home / "hermes/profiles" / profile
        home.mkdir(parents=True)
        lines = [
            "# Tracing",
            f"export HERMES_LANGFUSE_PUBLIC_KEY='pk-lf-{profile}'",
            f'LANGFUSE_SECRET_KEY="{secret}" # new',
        ]
        (home / ".env").write_bytes(
            "\r\n".join(
                [*lines, f"LANGFUSE_BASE_URL={langfuse.url}/", "OTHER_KEY=other", ""]
            ).encode()
        )
    with broker:
        until(
            lambda: (
                "it exports nothing: it has no keys"
                in broker.plugin("default", "tracer")["detail"]
            )
        )
        replay(broker, recording("gateway"))
        until(
            lambda: "rejects the keys (401" in broker.plugin("beta", "tracer")["detail"]
        )
        alpha = broker.plugin("alpha", "tracer")
        beta = broker.plugin("beta", "tracer")
        assert (alpha["state"], beta["state"]) == ("ready", "degraded")
        assert sum(hook["failures"] for hook in beta["hooks"]) > 0
        assert b"OTHER_KEY" not in Path(f"/proc/{alpha['pid']}/environ").read_bytes()
        assert "mistyped" not in broker.log()
    exported = {
        (span.project, span.attributes["hookwire.profile"]) for span in langfuse.spans
    }
    assert exported == {("alpha", "alpha")}


def test_retries_follow_the_specification_and_no_span_is_taken_twice(langfuse):
    heard = []
    langfuse.answers = [
        (503, {}, b""),
        lambda: heard.append(time.time()) or (429, {"Retry-After": 2}, b""),
        lambda: heard.append(time.time()),
    ]
    with tracing(langfuse) as broker:
        replay(broker, recording("oneshot"))
        assert langfuse.statuses[:3] == [503, 429, 200]
        assert heard[1] - heard[0] >= 2
        assert len(langfuse.spans) == len({span.id for span in langfuse.spans}) == 4

        partial = ExportTraceServiceResponse(
            partial_success={"rejected_spans": 1, "error_message": "too old"}
        ).SerializeToString()
        for answer, words in [
            ((500, {}, b""), "answers 500"),
            ((200, {}, partial), "rejected 1 spans: too old"),
        ]:
            langfuse.answers = [answer] * 9
            langfuse.spans = []
            replay(broker, recording("kill9")[:2])
            until(
                lambda words=words: (
                    words in broker.plugin("default", "tracer")["detail"]
                )
            )
            assert len(langfuse.answers) == 8


def test_a_long_turn_costs_the_gateway_under_two_megabytes_and_fits_a_small_backend(
    langfuse, tmp_path_factory
):
    langfuse.max_bytes = 200_000
    sent = []

    def copy(source, target, counts):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                counts.append(len(data))
                target.sendall(data)

    def relay(listener, path):
        with suppress(OSError):
            while True:
                pair = [listener.accept()[0], socket.socket(socket.AF_UNIX)]
                sockets.extend(pair)
                pair[1].connect(path)
                for args in [(*pair, sent), (*reversed(pair), [])]:
                    threading.Thread(target=copy, args=args, daemon=True).start()

    with tracing(langfuse) as broker, socket.socket(socket.AF_UNIX) as listener:
        run = broker.home / "metered/run"
        run.mkdir(parents=True)
        listener.bind(str(run / "gateway.sock"))
        listener.listen()
        sockets = []
        threading.Thread(
            target=relay,
            args=(listener, str(broker.home / "run/gateway.sock")),
            daemon=True,
        ).start()
        subprocess.run(
            [HOOKWIRE, "replay", save(broker, recording("long"))],
            env={"HOOKWIRE_HOME": run.parent},
            check=True,
        )
        langfuse.roots(1)
    for opened in sockets:
        opened.close()
    print(f"{sum(sent)} bytes")
    assert 1_000_000 < sum(sent) <= 2_000_000
    assert len(langfuse.spans) == 1 + 41 + 40
    assert 413 in langfuse.statuses
    messages = json.loads(
        next(span for span in langfuse.spans if span.name == "LLM call 41").attributes[
            "input"
        ]
    )
    assert (len(messages), messages[0]["role"]) == (13, "system")


def test_a_silent_backend_leaves_the_backlog_in_the_broker_and_loses_nothing(
    langfuse,
):
    answering = threading.Event()
    langfuse.answers = [lambda: answering.wait(PATIENCE) and (503, {}, b"")] * 99
    text = json.dumps(
        [event for event in recording("tools") if event["hook"] != "pre_api_request"]
    )
    with tracing(langfuse) as broker:
        broker.run(
            "replay",
            save(
                broker,
                [
                    event
                    for n in range(150)
                    for event in json.loads(text.replace("20261225_", f"{n}_"))
                ],
            ),
        )
        until(lambda: "is unreachable" in broker.plugin("default", "tracer")["detail"])
        tracer = broker.plugin("default", "tracer")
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
