"""Turns that real Hermes leaves open."""

import os
import signal

import pytest

from rig import PATIENCE, until
from rig.broker import Broker
from rig.hermes import Hermes, stopping, versions
from rig.model import terminal

CLOSES = ["post_llm_call", "on_session_end", "on_session_finalize"]
# It ends with Hermes, which starts it in a session of its own.
LONG_TOOL = terminal(
    "touch running; while kill -0 $(cat hermes-pid); do sleep 0.2; done"
)


def closes(broker, profile):
    broker.events(profile, "on_session_finalize")
    events = [event for event in broker.events(profile) if event["hook"] in CLOSES]
    assert [event["hook"] for event in events] == CLOSES
    assert not any(event.get("late") for event in events)
    return events


def signal_in_a_tool(hermes, number, *args, **env):
    with stopping(hermes.start(*args, **env)) as process:
        (hermes.work / "hermes-pid").write_text(str(process.pid))
        until((hermes.work / "running").exists, "the tool runs")
        os.kill(process.pid, number)
        process.wait(PATIENCE)


def test_a_proper_turn_gets_nothing_extra(model, version):
    with Broker({}, {"default": ["audit"]}) as broker:
        Hermes(broker, model, version=version).run(
            "chat", "-q", model.script(terminal("true"))
        )
        closes(broker, "default")
        assert not any(
            "synthetic" in line or "gap" in line for line in broker.lines("default")
        )


def test_a_turn_whose_retries_run_out_is_closed_as_failed(model, version):
    with Broker({}, {"default": ["audit"]}) as broker:
        script = model.script(500)
        Hermes(broker, model, version=version).run("chat", "-q", script)
        answer, end, finalize = closes(broker, "default")
        assert [event.get("close_reason") for event in (answer, end, finalize)] == [
            "api_error",
            "api_error",
            None,
        ]
        assert (answer["payload"]["failed"], answer["payload"]["user_message"]) == (
            True,
            script,
        )
        assert "as scripted" in answer["payload"]["error"]
        assert end["payload"]["completed"] is False


def test_a_failed_turn_of_a_running_gateway_is_closed_after_the_silence(model, version):
    with Broker({}, {"default": ["audit"]}, closing={"after_error": "3s"}) as broker:
        with Hermes(broker, model, version=version).gateway() as chat:
            chat("default", model.script(400))
            ends = broker.events("default", "on_session_end")
            assert ends[0]["close_reason"] == "api_error"
        assert closes(broker, "default")[2]["close_reason"] == "source_lost"


@pytest.mark.parametrize("version", versions("0.21.5", "0.22.2"))
def test_a_turn_stays_open_while_hermes_waits_to_start_its_retries_over(model, version):
    with Broker({}, {"default": ["audit"]}, closing={"after_error": "1s"}) as broker:
        agent = {
            "environment_probe": False,
            "api_max_retries": 1,
            "auto_recovery_cycles": 1,
        }
        hermes = Hermes(broker, model, version=version, agent=agent)

        def fail_until_hermes_waits():
            is_waiting = any(
                "recovery_wait_s" in line.get("payload", ())
                for line in broker.lines("default")
            )
            return (
                "Recovered."
                if is_waiting and "auto-recovery" in hermes.log().lower()
                else 503
            )

        assert "Recovered." in hermes.run(
            "chat", "-Q", "-q", model.script(fail_until_hermes_waits)
        )
        assert not any(event.get("synthetic") for event in closes(broker, "default"))


def test_a_process_killed_in_a_tool_is_closed_after_a_gap(model, version):
    with Broker({}, {"default": ["audit"]}) as broker:
        signal_in_a_tool(
            Hermes(broker, model, version=version),
            signal.SIGKILL,
            "chat",
            "-q",
            model.script(LONG_TOOL),
        )
        events = closes(broker, "default")
        assert {event["close_reason"] for event in events} == {"source_lost"}
        assert events[0]["payload"]["failed"]
        assert broker.lines("default")[-4]["gap"]["reason"] == "source_lost"


def test_a_kanban_worker_that_is_terminated_is_closed_once_whoever_wins_the_race(
    model, version
):
    with Broker({}, {"alpha": ["audit"]}) as broker:
        hermes = Hermes(broker, model, ["alpha"], version=version)
        command = ("-p", "alpha", "chat", "-q", model.script(LONG_TOOL))
        signal_in_a_tool(hermes, signal.SIGTERM, *command, HERMES_KANBAN_TASK="t_1")
        answer, end, _ = closes(broker, "alpha")
        assert answer["synthetic"]
        assert answer["source"]["labels"]["kanban_task"] == "t_1"
        assert (
            answer["payload"]["interrupted"]
            == end["payload"]["interrupted"]
            != answer["payload"]["failed"]
        )


def test_a_one_shot_that_ends_while_the_broker_is_down_leaves_a_gap(model, version):
    with Broker({}, {"default": ["audit"]}) as broker:
        hermes = Hermes(broker, model, version=version)
        broker.end(signal.SIGTERM)
        hermes.run("-z", model.script())
        broker.start()
        lines = until(lambda: broker.lines("default"))
        assert lines[0]["gap"]["reason"] == "source_unsent"
