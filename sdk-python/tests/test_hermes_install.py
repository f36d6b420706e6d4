"""The bridge is installed apart from Hermes.

So the bridge survives an update of Hermes, and stops tools when it cannot work.
"""

import json
import shutil
import signal
import subprocess

import pytest

from rig import TOOLS
from rig.broker import Broker, scripted
from rig.hermes import Hermes, versions
from rig.installer import Installation
from rig.model import terminal
from rig.plugins import write_plugin

GUARD = {"guard": scripted({"pre_tool_call": "veto"}, block="forbidden")}
SENTINEL = "Blocked by the hookwire sentinel"

HOSTED_GUARD = """
def register(ctx):
    import hermes_constants, ruamel.yaml
    word = ctx.get_config("words.banned", "nothing")
    ctx.state.set("starts", ctx.state.get("starts", 0) + 1)
    block = {"action": "block", "message": f"No {word}, says {ctx.plugin_id}."}

    def guard(args, **_):
        return block if word in str(args) else None

    def unload():
        may = ctx.has_capability("tools.override")
        note({"starts": ctx.state.get("starts"), "may": may})

    ctx.on_unload(unload)
    ctx.register_hook("pre_tool_call", guard)
"""


def touch(hermes, model, *names, **env):
    """Runs a turn that tries to make these files, and returns each tool's result."""
    script = model.script(*[terminal(f"touch {name}") for name in names])
    hermes.run("-z", script, **env)
    return model.results(script)


@pytest.mark.parametrize("version", versions("0.22.2"))
def test_an_update_that_replaces_hermess_environment_changes_nothing(model, version):
    broker = Broker(GUARD, {"default": ["guard"]})
    settings = {"entries": {"banner": {"settings": {"words": {"banned": "banned"}}}}}
    hermes = Hermes(broker, model, version=version, enable=False, plugins=settings)
    installation = Installation(hermes)
    broker.env = hermes.env
    folder = write_plugin(hermes.root / "plugins/banner", HOSTED_GUARD)
    (folder / "plugin.yaml").write_text("name: banner\n")
    file = broker.home / "hookwire.yaml"
    config = json.loads(file.read_text())
    config["plugins"]["banner"] = {"hermes_plugin": str(folder), "role": "decide"}
    config["profiles"]["default"]["plugins"].append("banner")
    file.write_text(json.dumps(config))

    with broker:
        before = installation.files()
        assert "Proved: Hermes 0.22.2" in hermes.hookwire("hermes", "enable", "--all")
        assert installation.files() == before
        touch(hermes, model, "forbidden-before", "harmless-before")

        installation.update()
        results = touch(hermes, model, "forbidden-after", "harmless-after")
        assert "Not in default." in results[0]
        broker.end(signal.SIGTERM)
        assert broker.lines("default", "banner") == [{"starts": 1, "may": False}]
        broker.start()
        assert "No banned, says banner." in touch(hermes, model, "banned")[0]
        assert hermes.wrote() == ["harmless-after", "harmless-before"]
        assert hermes.doctor()["profiles"] == [
            {"name": "default", "proved": True, "guards": ["guard", "banner"]}
        ]


@pytest.mark.parametrize("version", versions("0.19.0-alone", "0.21.5", "0.22.2"))
def test_hermes_is_found_behind_a_wrapper_such_as_its_images(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version, enable=False)
        wrapper = broker.home / "wrapper"
        wrapper.write_text(f'#!/bin/sh\nexec {hermes.command} "$@"\n')
        wrapper.chmod(0o755)
        assert "Proved" in hermes.hookwire(
            "hermes", "enable", "--hermes", wrapper, PATH="/usr/bin:/bin"
        )


def test_without_its_library_the_plugin_stops_tools_and_names_the_fix(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version)
        shutil.rmtree(broker.home / "data/hermes.lib")
        results = touch(hermes, model, "harmless")
        assert "Run `hookwire hermes enable --all`" in results[0]
        assert hermes.wrote() == []


def test_the_plugin_finds_the_broker_without_any_variable(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version)
        del hermes.env["HOOKWIRE_HOME"]
        assert "Not in default." in touch(hermes, model, "forbidden", "harmless")[0]
        assert hermes.wrote() == ["harmless"]


def test_an_install_in_hermess_environment_works_alone_and_beside_the_folder(model):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, enable=False, plugins={"enabled": ["hookwire"]})
        touch(hermes, model, "forbidden-alone", "alone")
        warnings = hermes.doctor()["warnings"]
        assert "in Hermes's own environment, which an update replaces" in warnings

        # This is the command in Hermes's environment, and no `hermes` is on its PATH.
        command = [TOOLS / "hermes-0.19.0/bin/hookwire", "hermes", "enable"]
        subprocess.run(command, env={**hermes.env, "PATH": "/usr/bin:/bin"}, check=True)
        touch(hermes, model, "forbidden-both", "both")
        assert hermes.wrote() == ["alone", "both"]
        assert len(broker.lines("default", "guard")) == 4
        assert hermes.doctor()["warnings"] == ""


@pytest.mark.parametrize("version", versions("0.19.0-alone", "0.21.5", "0.22.2"))
def test_the_sentinel_stops_tools_only_without_the_bridge_and_keeps_other_hooks(
    model, version
):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        approved, unapproved = (
            f"touch {broker.home}/work/{name}-hook"
            for name in ("approved", "unapproved")
        )
        hooks = {"pre_tool_call": [{"command": approved}, {"command": unapproved}]}
        hermes = Hermes(broker, model, version=version, enable=False, hooks=hooks)
        allowlist = {"approvals": [{"event": "pre_tool_call", "command": approved}]}
        (hermes.root / "shell-hooks-allowlist.json").write_text(json.dumps(allowlist))
        files = [
            hermes.root / name for name in ("config.yaml", "shell-hooks-allowlist.json")
        ]
        before = [file.read_text() for file in files]

        printed = hermes.hookwire("hermes", "enable", "--require")
        assert ("has no fail-closed shell hooks" in printed) == (
            version == "0.19.0-alone"
        )
        assert "Not in default." in touch(hermes, model, "forbidden", "harmless")[0]
        assert hermes.wrote() == ["approved-hook", "harmless"]

        shutil.rmtree(hermes.root / "plugins/hookwire")
        assert SENTINEL in touch(hermes, model, "unguarded")[0]
        assert "unguarded" not in hermes.wrote()

        hermes.hookwire("hermes", "disable")
        assert [file.read_text() for file in files] == before


@pytest.mark.parametrize("version", versions("0.22.2"))
def test_the_sentinel_stops_only_the_gateways_profile_that_lost_the_bridge(
    model, version
):
    with Broker(GUARD, {"*": ["guard"]}) as broker:
        hermes = Hermes(broker, model, ["alpha", "beta"], version=version, enable=False)
        hermes.hookwire("hermes", "enable", "--all", "--require")
        shutil.rmtree(hermes.root / "profiles/beta/plugins/hookwire")
        with hermes.gateway() as chat:
            for profile in ("default", "alpha", "beta"):
                script = model.script(terminal(f"touch {profile}"))
                chat(profile, script)
        assert hermes.wrote() == ["alpha", "default"]
        assert SENTINEL in model.results(script)[0]
