"""A multiplexed gateway with three profiles."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from rig import PATIENCE, until
from rig.broker import Broker, scripted
from rig.hermes import Hermes
from rig.irc import Irc
from rig.model import terminal

GUARD = {"guard": scripted({"pre_tool_call": "veto"}, block="forbidden")}
PROFILES = {"default": ["audit"], "alpha": ["audit", "guard"], "beta": ["audit"]}
MULTIPLEX = {"multiplex_profiles": True}


def test_concurrent_sessions_are_guarded_and_observed_in_their_own_profiles(
    model, version
):
    with Broker(GUARD, PROFILES) as broker:
        hermes = Hermes(
            broker, model, ["alpha", "beta"], version=version, gateway=MULTIPLEX
        )
        turns = [
            (profile, session)
            for profile in PROFILES
            for session in ("same-id", f"only-{profile}")
        ]
        together = threading.Barrier(len(turns), timeout=PATIENCE)

        def turn(profile, session):
            def first():
                together.wait()
                return terminal(
                    f"touch forbidden-{profile}-{session}; echo from-{profile}"
                )

            return chat(
                profile, model.script(first, terminal(f"echo from-{profile}")), session
            )

        with hermes.gateway() as chat, ThreadPoolExecutor(len(turns)) as pool:
            assert list(pool.map(turn, *zip(*turns, strict=True))) == [
                "All done."
            ] * len(turns)
        assert hermes.wrote() == sorted(
            f"forbidden-{name}-{session}" for name, session in turns if name != "alpha"
        )
        for profile in PROFILES:
            broker.events(profile, "on_session_end", count=2)
            events = broker.events(profile)
            assert {event["session_id"] for event in events} == {
                "same-id",
                f"only-{profile}",
            }
            assert [other for other in PROFILES if f"from-{other}" in str(events)] == [
                profile
            ]


def test_a_subagent_is_guarded_as_its_parents_profile(model, version):
    with Broker(GUARD, PROFILES) as broker:
        hermes = Hermes(
            broker, model, ["alpha", "beta"], version=version, gateway=MULTIPLEX
        )
        reads = [("read_file", {"path": name}) for name in "ab"]
        goals = [
            model.script(
                terminal(f"touch forbidden-{n}"), terminal(f"touch harmless-{n}"), reads
            )
            for n in (1, 2, 3)
        ]
        batch = [("delegate_task", {"tasks": [{"goal": goal} for goal in goals[:2]]})]
        with hermes.gateway() as chat:
            chat(
                "alpha",
                model.script(
                    batch,
                    [("delegate_task", {"goal": goals[2]})],
                    terminal("echo back"),
                ),
                "parent",
            )
            # A later Hermes ends the turn while its subagents run.
            stops = broker.events(
                "alpha", "subagent_stop", count=3, session_id="parent"
            )
            assert len(stops) == 3
        assert hermes.wrote() == ["harmless-1", "harmless-2", "harmless-3"]
        ends = broker.events(
            "alpha", "on_session_end", count=3, parent_session_id="parent"
        )
        assert len(ends) == 3
        outputs = broker.events("alpha", "transform_terminal_output", count=4)
        assert sorted(event.get("parent_session_id", "") for event in outputs) == [
            "",
            "parent",
            "parent",
            "parent",
        ]
        assert broker.lines("default") == []
        assert broker.status()["unroutable_events"] == 0


def test_a_killed_or_stopped_broker_blocks_a_guarded_profile_and_both_recover(
    model, version
):
    with Broker(GUARD, PROFILES, budget="2s") as broker:
        hermes = Hermes(
            broker, model, ["alpha", "beta"], version=version, gateway=MULTIPLEX
        )

        def touch(moment):
            for profile in ("alpha", "beta"):
                script = model.script(terminal(f"touch {profile}-{moment}"))
                assert chat(profile, script, moment) == "All done."

        with hermes.gateway() as chat:
            broker.end(signal.SIGKILL)
            touch("killed")
            broker.start()
            touch("restarted")
            broker.freeze()
            touch("stopped")
            broker.process.send_signal(signal.SIGCONT)
            touch("continued")
            calls = broker.events("alpha", "pre_tool_call", count=4)
            assert len(broker.events("beta", "post_tool_call", count=4)) == 4
        assert [name for name in hermes.wrote() if "alpha" in name] == [
            "alpha-continued",
            "alpha-restarted",
        ]
        assert len([name for name in hermes.wrote() if "beta" in name]) == 4
        failures = [call["decision"]["steps"][0].get("failure") for call in calls]
        assert failures == ["broker_unreachable", None, "broker_timeout", None]


def test_a_routed_chat_and_its_teardown_belong_to_the_profile_that_it_is_routed_to(
    model, version
):
    gate = scripted(
        {"pre_gateway_dispatch": ["veto", "transform"]},
        block="spam",
        swap={"rude": "polite"},
    )
    with Broker({"gate": gate}, {**PROFILES, "alpha": ["audit", "gate"]}) as broker:
        irc = Irc()
        routes = [
            {"name": "a", "platform": "irc", "chat_id": "#alpha", "profile": "alpha"}
        ]
        config = {
            "gateway": {**MULTIPLEX, "profile_routes": routes},
            "platforms": irc.platforms("#alpha"),
        }
        hermes = Hermes(broker, model, ["alpha", "beta"], version=version, **config)
        with irc.gateway(hermes, "#alpha"):
            spam = model.script()
            kept = model.script("An answer.")
            irc.tell("#alpha", f"spam {spam}")
            dropped = broker.events("alpha", "pre_gateway_dispatch")[0]
            irc.tell("#alpha", f"rude {kept}")
            until(lambda: "An answer." in str(irc.said), "the bot answers")
            irc.tell("#alpha", "/new")
            reset = broker.events("alpha", "on_session_reset")[0]
        assert dropped["payload"]["event"]["text"] == f"spam {spam}"
        assert dropped["decision"]["verdict"] == "block"
        assert dropped["payload"]["event"]["source"]["platform"] == "irc"
        assert dropped["payload"]["gateway"] == "<GatewayRunner>"
        assert model.heard(spam) == "[]"
        assert f"polite {kept}" in model.heard(kept)
        session = broker.events("alpha", "on_session_start")[0]["session_id"]
        finalized = broker.events("alpha", "on_session_finalize")
        assert (
            finalized[0]["session_id"] == session == reset["payload"]["old_session_id"]
        )
        assert broker.lines("default") == []
