"""`doctor` and `enable` pass only when they have seen Hermes obey the broker."""

import json
import shutil
import signal

import pytest

from rig.broker import Broker, scripted
from rig.hermes import Hermes, versions
from rig.model import terminal

GUARD = {"guard": scripted({"pre_tool_call": "veto"}, block="forbidden")}
ENABLE = "fix: run `hookwire hermes enable --profile default`"


@pytest.fixture
def broker():
    with Broker(GUARD, {"*": ["audit", "guard"], "default": []}) as broker:
        yield broker


@pytest.mark.parametrize(
    "version", versions("0.13.0", "0.19.0-alone", "0.21.5", "0.22.2")
)
def test_the_probe_proves_a_profile_and_is_not_traffic(broker, model, version):
    before = broker.status()
    requests = len(model.requests)
    report = Hermes(broker, model, version=version).doctor()
    assert report.pop("hermes_version").startswith(version.removesuffix("-alone"))
    assert report == {
        "ok": True,
        "profiles": [{"name": "default", "proved": True, "guards": ["guard"]}],
        "backends": [],
        "problems": "",
        "warnings": "",
    }
    assert broker.status()["profiles"] == before["profiles"]
    assert len(model.requests) == requests
    assert broker.lines("default") == broker.lines("default", "guard") == []


def disable_plugin(hermes):
    config = hermes.root / "config.yaml"
    config.write_text(
        json.dumps(
            {
                **hermes.config,
                "plugins": {"enabled": ["hookwire"], "disabled": ["hookwire"]},
            }
        )
    )


def change_bridge(hermes):
    with open(
        hermes.root.parent / "data/hermes.lib/hookwire_hermes/_bridge.py", "a"
    ) as code:
        code.write("# Another version.\n")


def test_each_way_to_lose_the_bridge_fails_and_enable_is_the_fix(
    broker, model, version
):
    hermes = Hermes(broker, model, version=version, enable=False)
    for lose, words in [
        (lambda _: None, "Hermes does not load the bridge in it"),
        (disable_plugin, "Hermes does not load the bridge in it"),
        (
            lambda _: shutil.rmtree(hermes.root / "plugins/hookwire"),
            "there is no plugin in",
        ),
        (
            lambda _: shutil.rmtree(broker.home / "data/hermes.lib"),
            "its bridge cannot be loaded",
        ),
        (change_bridge, "its bridge and this hookwire differ"),
    ]:
        lose(hermes)
        report = hermes.doctor(code=1)
        assert words in report["problems"]
        assert ENABLE in report["problems"]
        assert not report["profiles"][0]["proved"]
        assert "Proved" in hermes.hookwire("hermes", "enable", "--profile", "default")


def test_a_new_profile_fails_until_it_is_enabled(broker, model, version):
    hermes = Hermes(broker, model, version=version)
    hermes.run("profile", "create", "fresh")
    report = hermes.doctor(code=1)
    assert [profile["proved"] for profile in report["profiles"]] == [True, False]
    assert report["problems"].endswith(
        "fix: run `hookwire hermes enable --profile fresh`"
    )
    assert "Proved" in hermes.hookwire("hermes", "enable", "--profile", "fresh")


def test_safe_mode_fails(broker, model, version):
    hermes = Hermes(broker, model, version=version)
    report = hermes.doctor(code=1, HERMES_SAFE_MODE="1")
    assert "fix: unset HERMES_SAFE_MODE" in report["problems"]
    (hermes.root / ".env").write_text("export HERMES_SAFE_MODE='1'\n")
    report = hermes.doctor(code=1)
    assert f"fix: remove it from {hermes.root}/.env" in report["problems"]
    assert "NOT shown to be guarded" in hermes.hookwire("hermes", "enable", code=1)


def test_another_hookwire_home_fails_even_if_a_broker_answers_there(
    broker, model, version
):
    hermes = Hermes(broker, model, version=version)
    with Broker({}, {"default": []}) as other:
        (hermes.root / ".env").write_text(f"HOOKWIRE_HOME={other.home}\n")
        report = hermes.doctor(code=1)
        assert f"fix: set HOOKWIRE_HOME={broker.home} in" in report["problems"]
        (hermes.root / ".env").unlink()
        hermes.hookwire("hermes", "enable", HOOKWIRE_HOME=str(other.home))
        problems = hermes.doctor(code=1)["problems"]
        assert "written for another HOOKWIRE_HOME" in problems
        assert ENABLE in problems


def test_a_gateway_that_was_started_before_enable_is_reported(broker, model, version):
    gateway = {"multiplex_profiles": True}
    hermes = Hermes(
        broker, model, ["alpha"], version=version, enable=False, gateway=gateway
    )
    with hermes.gateway():
        assert "The running gateway is NOT guarded" in hermes.hookwire(
            "hermes", "enable", "--all"
        )
        problems = hermes.doctor(code=1)["problems"]
        assert "started before `enable`" in problems
        assert "hermes gateway restart" in problems
    with hermes.gateway() as chat:
        assert hermes.doctor()["problems"] == ""
        chat(
            "alpha",
            model.script(terminal("touch forbidden"), terminal("touch harmless")),
        )
    assert hermes.wrote() == ["harmless"]


@pytest.mark.parametrize("version", versions("0.22.2"))
def test_a_gateway_that_took_up_a_new_profile_before_enable_is_reported(
    broker, model, version
):
    hermes = Hermes(broker, model, ["alpha"], version=version)
    with hermes.gateway() as chat:
        hermes.add_profile("late")
        shutil.copy(hermes.root / "profiles/alpha/.env", hermes.root / "profiles/late")
        chat("late", model.script("Hello."))
        assert "The running gateway is NOT guarded" in hermes.hookwire(
            "hermes", "enable", "--all"
        )


def test_a_profile_is_not_proved_while_an_unguarded_root_would_serve_it(
    broker, model, version
):
    hermes = Hermes(
        broker,
        model,
        ["alpha"],
        version=version,
        enable=False,
        gateway={"multiplex_profiles": True},
    )
    has_own_plugins = version != "0.19.0-alone"
    printed = hermes.hookwire(
        "hermes", "enable", "--profile", "alpha", code=0 if has_own_plugins else 1
    )
    assert ("serves it with the plugins of `default`" in printed) != has_own_plugins
    assert [profile["proved"] for profile in hermes.doctor(code=1)["profiles"]] == [
        False,
        has_own_plugins,
    ]
    with hermes.gateway() as chat:
        chat("alpha", model.script(terminal("touch forbidden")))
    assert hermes.wrote() == ([] if has_own_plugins else ["forbidden"])


def test_enable_says_that_an_unlisted_profile_will_be_blocked(model):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, ["alpha"], version="0.19.0-alone", enable=False)
        assert "so its guarded hooks will be blocked" in hermes.hookwire(
            "hermes", "enable", "--profile", "alpha"
        )


def test_a_runtime_that_runs_its_own_tools_fails_however_it_is_spelled(broker, model):
    hermes = Hermes(broker, model, version="0.19.0-alone")
    config = {
        "plugins": {"enabled": ["hookwire"]},
        "model": {"openai_runtime": " Codex_App_Server"},
    }
    (hermes.root / "config.yaml").write_text(json.dumps(config))
    assert "fix: remove `model.openai_runtime`" in hermes.doctor(code=1)["problems"]


def test_it_fails_when_it_cannot_tell(broker, model):
    hermes = Hermes(broker, model, version="0.19.0-alone")
    nowhere = {"PATH": "/usr/bin:/bin"}
    report = hermes.doctor(code=1, **nowhere)
    assert "there is no `hermes` on PATH" in report["problems"]
    assert "cannot tell" in hermes.doctor("--hermes", "/bin/false", code=1)["problems"]
    assert hermes.doctor("--hermes", hermes.command, **nowhere)["profiles"][0]["proved"]

    hermes.add_plugin("fatal", "import os\nos._exit(3)")
    (hermes.root / "config.yaml").write_text("plugins: {enabled: [fatal, hookwire]}")
    assert "cannot tell" in hermes.doctor(code=1)["problems"]
    (hermes.root / "config.yaml").write_text("plugins: {enabled: [hookwire]}")
    broker.end(signal.SIGTERM)
    assert not hermes.doctor(code=1)["profiles"][0]["proved"]


def test_another_plugins_block_is_not_taken_for_the_brokers(broker, model):
    hermes = Hermes(
        broker,
        model,
        version="0.19.0-alone",
        enable=False,
        plugins={"enabled": ["hookwire"]},
    )
    block = "lambda **_: {'action': 'block', 'message': 'Blocked by hookwire.'}"
    hermes.add_plugin(
        "hookwire", f"def register(ctx): ctx.register_hook('pre_tool_call', {block})"
    )
    assert "did not get this broker's verdict" in hermes.doctor(code=1)["problems"]
    assert "a plugin that hookwire did not write" in hermes.hookwire(
        "hermes", "enable", code=1
    )


def test_a_hermes_that_is_newer_than_any_tested_gets_a_warning(broker, model):
    hermes = Hermes(
        broker, model, version="0.19.0-alone", plugins={"enabled": ["future"]}
    )
    hermes.add_plugin(
        "future",
        "import hermes_cli\nhermes_cli.__version__ = '0.99.0'\ndef register(ctx): pass",
    )
    report = hermes.doctor()
    assert "version 0.99.0 is newer than" in report["warnings"]
    assert report["profiles"][0]["proved"]
