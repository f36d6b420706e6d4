"""How a hosted plugin's callbacks are called, behind a real broker."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import until
from rig.broker import Broker, hosted
from rig.plugins import write_plugin

TURN = {
    "session_id": "s",
    "task_id": "task",
    "turn_id": "turn",
    "model": "m",
    "platform": "cli",
}


@pytest.fixture
def host(tmp_path):
    def host(source, role, decided=()):
        return Broker(
            {"p": hosted(write_plugin(tmp_path / "p", source), role, decided)},
            {"work": ["p"]},
        )

    return host


def notes(broker, count):
    def enough_notes():
        lines = broker.lines("work", "p")
        return lines if len(lines) >= count else None

    return until(enough_notes, f"there are {count} notes")


def test_live_objects_are_objects_again(host):
    source = """
        def answered(assistant_message, usage):
            call = assistant_message.tool_calls[0]
            total_tokens = assistant_message.usage.total_tokens
            note([call.type, call.function.name, total_tokens, usage["input_tokens"]])

        def dispatched(event, gateway, session_store):
            from gateway.config import Platform
            source = event.source
            is_slack = source.platform is Platform.SLACK
            note([event.get_command(), is_slack, source.user_id, event.timestamp.year])
            try:
                gateway.adapters
            except RuntimeError as error:
                note(str(error))

        def register(ctx):
            ctx.register_hook("post_api_request", answered)
            ctx.register_hook("pre_gateway_dispatch", dispatched)
    """
    call = {
        "id": "1",
        "name": "todo",
        "arguments": "{}",
        "type": "function",
        "function": {"name": "todo"},
    }
    message = {
        "content": None,
        "tool_calls": [call],
        "usage": {"total_tokens": 7},
        "of_a_later_hermes": 1,
    }
    event = {
        "text": "typed",
        "source": {"platform": "slack", "user_id": "u"},
        "timestamp": "2026-01-02T03:04:05",
    }
    with host(source, "observe") as broker:
        broker.emit(
            "post_api_request",
            "work",
            assistant_message=message,
            usage={"input_tokens": 5},
        )
        broker.emit("pre_gateway_dispatch", "work", event=event, text="/rewritten")
        answered, dispatched, error = notes(broker, 3)
        assert (answered, dispatched) == (
            ["function", "todo", 7, 5],
            ["rewritten", True, "u", 2026],
        )
        assert error.startswith("gateway.adapters needs Hermes's own process")


@pytest.mark.parametrize("role", ["observe", "decide"])
def test_a_turn_is_closed_once_and_with_every_usual_argument(host, role):
    source = """
        def answered(session_id, task_id, turn_id, user_message, assistant_response,
                     conversation_history, model, platform, telemetry_schema_version):
            note(["answered", user_message, assistant_response])

        def ended(session_id, task_id, turn_id, completed, interrupted, model,
                  platform, telemetry_schema_version):
            note(["ended", completed])

        def register(ctx):
            ctx.register_hook("post_llm_call", answered)
            ctx.register_hook("on_session_end", ended)
            ctx.register_hook("on_session_reset", lambda: note("last"))
    """
    turn = {**TURN, "telemetry_schema_version": "hermes.observer.v1"}
    decided = (
        ["post_llm_call", "on_session_end", "on_session_reset"]
        if role == "decide"
        else ()
    )
    with host(source, role, decided) as broker:
        # The end of a replay closes the turn that it left open.
        broker.replay("work", ("pre_llm_call", {**turn, "user_message": "hi"}))
        notes(broker, 2)
        broker.replay(
            "work",
            (
                "post_llm_call",
                {
                    **turn,
                    "user_message": "hi",
                    "assistant_response": "late",
                    "conversation_history": [],
                },
            ),
            ("on_session_end", {**turn, "completed": True, "interrupted": False}),
            ("on_session_reset", {}),
        )
        assert notes(broker, 3) == [["answered", "hi", ""], ["ended", False], "last"]


@pytest.mark.parametrize("role", ["observe", "decide"])
def test_context_variables_last_within_a_session_only(host, role):
    source = """
        tool = contextvars.ContextVar("tool")
        awaited = contextvars.ContextVar("awaited")
        tokens = {}

        def before(session_id, tool_name):
            tokens[session_id] = tool.set(tool_name)

        async def also_before(tool_name):
            awaited.set(tool_name)

        def after(session_id):
            seen = [tool.get(None), awaited.get(None)]
            if session_id in tokens:
                tool.reset(tokens.pop(session_id))
            note(seen)

        def register(ctx):
            ctx.register_hook("pre_tool_call", before)
            ctx.register_hook("pre_tool_call", also_before)
            ctx.register_hook("post_tool_call", after)
    """
    with host(
        source, role, ["pre_tool_call", "post_tool_call"] if role == "decide" else ()
    ) as broker:
        for hook, sessions in [("pre_tool_call", "ab"), ("post_tool_call", "abca")]:
            for session in sessions:
                broker.emit(
                    hook, "work", session_id=session, tool_name=session, args={}
                )
        assert notes(broker, 4) == [["a", "a"], ["b", "b"], [None, None], [None, "a"]]


def test_calls_of_one_session_run_side_by_side_even_if_their_coroutines_block(host):
    source = """
        meeting = threading.Barrier(4)
        async def meet():
            meeting.wait()
        def register(ctx):
            ctx.register_hook("pre_tool_call", meet)
    """
    with (
        host(source, "decide", ["pre_tool_call"]) as broker,
        ThreadPoolExecutor(4) as pool,
    ):
        calls = [
            pool.submit(
                broker.emit, "pre_tool_call", "work", **TURN, tool_name="t", args={}
            )
            for _ in range(4)
        ]
        assert [call.result()["verdict"] for call in calls] == ["allow"] * 4


def test_a_hung_observer_holds_up_no_other_and_takes_a_bounded_number_of_threads(host):
    source = """
        from hookwire_host import _callback
        _callback.STUCK_AFTER_SECONDS = 0.3
        _callback.MAX_STUCK_CALLS = 2

        def hang():
            note("hung")
            threading.Event().wait()

        def register(ctx):
            ctx.register_hook("on_session_reset", hang)
            ctx.register_hook("on_session_reset", lambda reason: note(reason))
    """
    with host(source, "observe") as broker:
        for reason in range(8):
            broker.emit("on_session_reset", "work", reason=reason)
        until(lambda: set(range(8)) <= set(broker.lines("work", "p")))
        assert broker.lines("work", "p").count("hung") == 2
        assert "later events go on without it" in broker.log()


@pytest.mark.parametrize(
    ("role", "hook"), [("observe", "pre_tool_call"), ("decide", "post_tool_call")]
)
def test_a_directive_without_the_power_is_counted_and_warned_of_once(host, role, hook):
    source = (
        f"def register(ctx): ctx.register_hook('{hook}', lambda args: args or None)"
    )
    with host(source, role, [hook] if role == "decide" else ()) as broker:
        for args in [{"action": "block"}, {}, {"action": "block"}]:
            decision = broker.emit(hook, "work", tool_name="t", args=args)
            assert decision["verdict"] == "allow"
        until(lambda: f"2 on {hook}" in broker.plugin("work", "p")["detail"])
        until(lambda: "WARNING hookwire: it returned directives" in broker.log())
        assert broker.log().count("WARNING hookwire: it returned directives") == 1


def test_an_observer_that_raises_stops_no_other_and_logs_no_payload(host):
    source = """
        def register(ctx):
            ctx.register_hook("on_session_reset", lambda reason: {}[reason])
            ctx.register_hook("on_session_reset", lambda reason: note(reason))
    """
    with host(source, "observe") as broker:
        broker.emit("on_session_reset", "work", reason="confidential")
        broker.end(signal.SIGTERM)
        assert notes(broker, 1) == ["confidential"]
        assert "KeyError" in broker.log()
        assert "confidential" not in broker.log()


def test_a_gap_is_logged(tmp_path):
    source = """
        def register(ctx):
            ctx.register_hook("on_session_reset", lambda: time.sleep(0.1))
    """
    plugin = hosted(
        write_plugin(tmp_path / "p", source), "observe", queue={"events": 2}
    )
    with Broker({"p": plugin}, {"work": ["p"]}) as broker:
        broker.replay("work", *[("on_session_reset", {})] * 50)
        assert until(lambda: "the plugin missed" in broker.log())


@pytest.mark.parametrize(
    "worker", ["", "threading.Thread(target=threading.Event().wait).start()"]
)
@pytest.mark.parametrize("signalled", ["broker", "plugin"])
def test_atexit_runs_even_beside_a_thread_that_never_ends(host, signalled, worker):
    source = f"""
        {worker}
        atexit.register(note, "flushed")
        def register(ctx):
            ctx.register_hook("on_session_reset", print)
    """
    with host(source, "observe") as broker:
        if signalled == "broker":
            broker.end(signal.SIGTERM)
        else:
            os.kill(broker.plugin("work", "p")["pid"], signal.SIGTERM)
        assert notes(broker, 1) == ["flushed"]
