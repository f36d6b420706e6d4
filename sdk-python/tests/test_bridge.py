"""The bridge behind Hermes's own dispatcher, in this process.

These are the cases that a scripted turn cannot stage.
"""

import asyncio
import contextvars
import random
import sys
from contextlib import contextmanager

import hermes_constants
import model_tools
import pytest
from agent import secret_scope
from hermes_cli import plugins

import hookwire_hermes
from hookwire import Gateway
from hookwire_hermes import _bridge, _lru, _registration, _scopes
from hookwire_hermes._compat import profiles, tool_calls
from rig import until
from rig.broker import Broker, scripted

BLOCKED = {"tool_name": "terminal", "args": {"command": "forbidden"}}


@pytest.fixture
def broker(monkeypatch):
    guard = scripted(
        {"pre_tool_call": "veto", "on_session_reset": "track"}, block="forbidden"
    )
    enabled = {"default": ["audit"], "alpha": ["audit", "guard"], "beta": ["audit"]}
    with Broker({"guard": guard}, enabled) as broker:
        for name in ("HOOKWIRE_HOME", "HERMES_HOME"):
            monkeypatch.setenv(name, broker.env[name])
        monkeypatch.setattr(secret_scope, "_MULTIPLEX_ACTIVE", True)
        _registration.shared_bridge.cache_clear()
        yield broker
        shared_bridge()._gateway.close(0)


def shared_bridge():
    # `install` passes `bypass` by position, and a keyword would be another cache key.
    return _registration.shared_bridge(False)


def register(manager=None):
    manager = manager or plugins.PluginManager()
    hookwire_hermes.register(
        plugins.PluginContext(plugins.PluginManifest(name="hookwire"), manager)
    )
    return manager


@contextmanager
def scoped(broker, profile):
    token = hermes_constants.set_hermes_home_override(
        broker.home / "hermes" / "profiles" / profile
    )
    yield
    hermes_constants.reset_hermes_home_override(token)


def unscoped(manager, hook, **arguments):
    return contextvars.Context().run(manager.invoke_hook, hook, **arguments)


def test_it_covers_every_hook_and_a_second_registration_repeats_nothing(broker):
    manager = register(register())
    assert set(manager._hooks) == plugins.VALID_HOOKS
    assert set(manager._middleware) == {"tool_request", "llm_request", "llm_execution"}
    with scoped(broker, "alpha"):
        assert len(manager.invoke_hook("pre_tool_call", **BLOCKED)) == 1
        assert len(register().invoke_hook("pre_tool_call", **BLOCKED)) == 1


def test_hooks_with_a_blank_session_reach_their_guards_and_share_no_state(broker):
    manager = register()
    for profile, directives in [("alpha", 1), ("beta", 0), ("alpha", 1)]:
        with scoped(broker, profile):
            manager.invoke_hook("pre_llm_call", session_id="", turn_id="")
            returned = manager.invoke_hook("pre_tool_call", session_id="", **BLOCKED)
            assert len(returned) == directives
    returned = unscoped(manager, "pre_tool_call", session_id="", **BLOCKED)
    assert "names no profile" in returned[0]["message"]


def test_a_sessions_close_goes_to_its_owner_or_to_nobody(broker):
    manager = register()
    for profile, session in [
        ("alpha", "a"),
        ("beta", "b"),
        ("alpha", "both"),
        ("beta", "both"),
    ]:
        with scoped(broker, profile):
            manager.invoke_hook(
                "pre_llm_call", session_id=session, turn_id=f"{profile}:{session}"
            )
    for session in ("both", "unknown", "b"):
        unscoped(
            manager, "on_session_finalize", session_id=session, reason="session_expired"
        )
    with scoped(broker, "beta"):
        manager.invoke_hook("on_session_finalize", session_id="a", reason="shutdown")
    for profile, session in [("alpha", "a"), ("beta", "b")]:
        closed = [
            event["session_id"]
            for event in broker.events(profile, "on_session_finalize")
        ]
        assert closed == [session]
    assert broker.lines("default") == []


def test_a_subagent_that_was_never_announced_has_no_profile(broker):
    manager = register()
    unscoped(
        manager, "pre_llm_call", session_id="child", turn_id="t", platform="subagent"
    )
    directives = unscoped(
        manager,
        "pre_tool_call",
        session_id="child",
        turn_id="t",
        tool_name="todo",
        args={},
    )
    assert directives[0]["action"] == "block"


def test_the_short_way_to_a_turns_scope_agrees_with_the_long_one(monkeypatch):
    short, long = _scopes.ScopeTracker(), _scopes.ScopeTracker()
    monkeypatch.setattr(long, "_same_turn_as_before", lambda *_: None)
    monkeypatch.setattr(profiles, "is_multiplexed", lambda: True)
    monkeypatch.setattr(profiles, "scoped_profile", lambda: profile)
    threads = [(contextvars.Context(), contextvars.Context()) for _ in range(2)]
    hooks = [*sorted(_scopes.HOOKS_WITH_OWN_RULES), *["post_tool_call"] * 60]
    rng = random.Random(1)
    for _ in range(5000):
        profile = rng.choice(["", "", "alpha", "alpha", "beta"])
        hook = rng.choice(hooks)
        arguments = {
            "session_id": rng.choice(["s", "s", "s", "other", ""]),
            "turn_id": rng.choice(["t", "t", "t", "u", None]),
            "parent_session_id": rng.choice([None, None, None, "p"]),
        }
        ours, theirs = rng.choice(threads)
        expected = theirs.run(long.envelope, hook, arguments)
        assert ours.run(short.envelope, hook, arguments) == expected


def test_without_multiplexing_the_home_is_the_answer(broker, monkeypatch):
    monkeypatch.setattr(secret_scope, "_MULTIPLEX_ACTIVE", False)
    monkeypatch.setenv("HERMES_HOME", str(broker.home / "hermes/profiles/alpha"))
    directives = unscoped(register(), "pre_tool_call", **BLOCKED)
    assert directives[0]["message"] == "Not in alpha."


def test_an_observed_or_tracked_hook_never_waits_on_the_event_loop(broker, monkeypatch):
    manager = register()
    client = shared_bridge()._gateway._client
    waits = []

    class Spy:
        def __getattr__(self, name):
            if name in ("decide", "linger", "flush") and asyncio._get_running_loop():
                waits.append(name)
            return getattr(client, name)

    async def new_session():
        with scoped(broker, "alpha"):
            for hook in ("on_session_finalize", "on_session_reset"):
                manager.invoke_hook(hook, session_id="s", reason="new_session")

    monkeypatch.setattr(shared_bridge()._gateway, "_client", Spy())
    asyncio.run(new_session())
    assert waits == []
    assert len(broker.events("alpha", count=2)) == 2
    until(lambda: broker.lines("alpha", "guard"), "the tracker hears of it")


def fail(*_, **__):
    raise RuntimeError("a bug")


@pytest.mark.parametrize(
    ("owner", "name", "blocked"),
    [
        (_bridge.Bridge, "_handle", ["alpha"]),
        (_scopes.ScopeTracker, "envelope", ["alpha", "beta"]),
        (Gateway, "settle", []),
    ],
)
def test_an_error_in_the_bridge_follows_the_failure_policy(
    broker, monkeypatch, owner, name, blocked
):
    manager = register()
    monkeypatch.setattr(owner, name, fail)
    for profile in ("alpha", "beta"):
        with scoped(broker, profile):
            directives = manager.invoke_hook("pre_tool_call", tool_name="todo", args={})
            assert [directive["action"] for directive in directives] == (
                ["block"] if profile in blocked else []
            )


def test_a_bridge_that_cannot_start_blocks_tools_and_does_not_raise(monkeypatch):
    monkeypatch.setitem(sys.modules, "hookwire_hermes._registration", None)
    directives = register().invoke_hook("pre_tool_call", **BLOCKED)
    assert "could not start" in directives[0]["message"]


def test_a_call_that_skipped_pre_tool_call_is_judged_before_it_runs(broker):
    register()
    with scoped(broker, "alpha"):
        assert "Not in alpha." in shared_bridge().execute(next_call=fail, **BLOCKED)
        result = shared_bridge().execute(
            next_call=lambda _: "ran", tool_name="todo", args={}
        )
        assert result == "ran"


def test_what_it_remembers_is_bounded():
    cache = _lru.LruCache(2)
    for key in "abac":
        cache.put(key, key)
    assert [cache.get(key) for key in "abc"] == ["a", None, "c"]


def test_any_folder_can_be_the_default_profiles_home():
    names = [
        profiles.profile_at(home) for home in ("/opt/data", "/opt/data/profiles/work")
    ]
    assert names == ["default", "work"]


@pytest.mark.parametrize(
    ("given", "converted"),
    [
        ({"name": "7"}, {"name": "7"}),
        ({"name": "7", "count": "7"}, {"name": "7", "count": 7}),
        ({"rows": '{"a": 1}'}, {"rows": [{"a": 1}]}),
        ({"rows": ['{"a": 1}']}, {"rows": [{"a": 1}]}),
    ],
)
def test_hermes_has_nothing_left_to_convert_in_what_the_guards_see(
    monkeypatch, given, converted
):
    properties = {
        "name": {"type": "string"},
        "count": {"type": "integer"},
        "rows": {"type": "array", "items": {"type": "object"}},
    }
    schema = {"parameters": {"properties": properties}}
    monkeypatch.setattr(model_tools.registry, "get_schema", lambda _: schema)
    tool_calls.coerce_args("tool", given)
    assert given == converted
    assert model_tools.coerce_tool_args("tool", given) == converted
