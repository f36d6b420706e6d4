"""The tracer, fed recordings, against the stand-in for Langfuse."""

import json
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from rig import HOOKWIRE, until
from rig.broker import Broker, scripted
from rig.tracing import detail, edited, recording, replay, save, tracing

SECRET = "ghp_" + "Zq9X" * 9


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
        ("interrupt", {"Hermes turn!": ["LLM call 1", "Tool: terminal!"]}),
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
        broker.run("replay", save(broker, recording("gateway")))
        beta = detail(broker, "rejects the keys (401", "beta")
        langfuse.roots(1)
        alpha = broker.plugin("alpha", "tracer")
        assert (alpha["state"], beta["state"]) == ("ready", "degraded")
        assert b"OTHER_KEY" not in Path(f"/proc/{alpha['pid']}/environ").read_bytes()
        assert "mistyped" not in broker.log()
    exported = {
        (span.project, span.attributes["hookwire.profile"]) for span in langfuse.spans
    }
    assert exported == {("alpha", "alpha")}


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


@pytest.mark.parametrize("capture", ["redacted", "metadata"])
def test_a_command_that_fails_is_marked_with_its_exit_code(langfuse, capture):
    ids = {"session_id": "s", "turn_id": "t"}
    events = [("pre_llm_call", ids)]
    for code in (0, 3):
        call = {**ids, "tool_name": "terminal", "tool_call_id": f"c{code}", "args": {}}
        result = json.dumps({"output": "hush", "exit_code": code, "error": None})
        events += [
            ("pre_tool_call", call),
            (
                "transform_terminal_output",
                {**ids, "output": "hush", "returncode": code},
            ),
            ("post_tool_call", {**call, "result": result, "status": "ok"}),
        ]
    with tracing(langfuse, capture=capture) as broker:
        broker.replay("default", *events)
        langfuse.roots(1)
    assert [
        (span.attributes["process.exit.code"], span.attributes.get("level"), span.error)
        for span in langfuse.spans[:2]
    ] == [(0, None, ""), (3, "ERROR", "the command exited with 3")]
    assert ("hush" in str(langfuse.spans)) == (capture == "redacted")


def test_the_tracer_and_limits_price_a_model_alike_and_name_one_without_a_price(
    langfuse,
):
    def request(model):
        usage = {"input_tokens": 100_000, "output_tokens": 1000, "reasoning_tokens": 9}
        ids = {"session_id": model, "turn_id": model, "provider": "openrouter"}
        return ("post_api_request", {**ids, "model": model, "usage": usage})

    def verdict():
        return broker.emit("llm_request", "default", request={})["verdict"]

    # Each request of gpt-4o costs 26 cents.
    limit = {"count": "cost", "per": "profile", "max": 0.51}
    limits = {"builtin": "limits", "config": {"limits": [limit]}}
    with tracing(langfuse, {"limits": limits}) as broker:
        models = ["openai/gpt-4o", "acme/one", "openai/gpt-999"]
        broker.replay("default", *map(request, models))
        langfuse.roots(3)
        assert verdict() == "allow"
        broker.replay("default", request("openai/gpt-4o-2024-08-06"))
        assert verdict() == "block"
        unpriced = "acme/one, openai/gpt-999"
        until(lambda: unpriced in broker.plugin("default", "limits")["detail"])
        tracer = broker.plugin("default", "tracer")
        assert (tracer["state"], unpriced in tracer["warnings"][0]) == ("ready", True)
    priced, unknown, newer = (span.attributes for span in langfuse.spans[:3])
    assert json.loads(priced["cost_details"])["total"] == pytest.approx(0.26)
    assert "cost_details" not in {*unknown, *newer}
    # Langfuse may know the newer model, but no price for its reasoning tokens.
    assert json.loads(newer["usage_details"])["output"] == 1000


def test_tags_and_metadata_are_on_every_span_of_their_profile(langfuse):
    tracer = {"builtin": "tracer", "shared": True, "config": langfuse.keys("{profile}")}
    own = {"config": {"tags": ["of-{profile}"], "metadata": {"team": "ops", "tier": 2}}}
    profiles = {"default": [{"tracer": own}], "other": ["tracer"]}
    with Broker({"tracer": tracer}, profiles) as broker:
        events = recording("oneshot")
        replay(broker, events + [{**event, "profile": "other"} for event in events])
    names = ["trace.tags", "trace.metadata.team", "trace.metadata.tier"]
    assert (
        sorted(
            (span.project, *map(span.attributes.get, names)) for span in langfuse.spans
        )
        == [("default", ["hermes", "langfuse", "of-default"], "ops", "2")] * 4
        + [("other", ["hermes", "langfuse"], None, None)] * 4
    )


@pytest.mark.parametrize(
    ("sampler", "traced"),
    [("", ["a", "b", "c"]), ("parentbased_always_on", ["a", "c"])],
)
def test_an_unsampled_parent_counts_only_if_the_sampler_says_so(
    langfuse, sampler, traced
):
    parent = f"00-{'1' * 32}-{'2' * 16}"
    headers = {"a": f"{parent}-01", "b": f"{parent}-00", "c": f"00-{'0' * 32}-junk"}
    events = [
        {
            "hook": "pre_llm_call",
            "profile": "default",
            "payload": {"session_id": session, "traceparent": header},
        }
        for session, header in headers.items()
    ]
    with tracing(langfuse, env={"OTEL_TRACES_SAMPLER": sampler}) as broker:
        replay(broker, events)
    assert {span.attributes["session.id"]: span.parent for span in langfuse.spans} == {
        session: "" if session == "c" else "2" * 16 for session in traced
    }
