"""The bridge lives apart from Hermes: it survives an update, and stops tools when it cannot work."""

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
    ctx.on_unload(lambda: note({"starts": ctx.state.get("starts"), "may": ctx.has_capability("tools.override")}))
    block = {"action": "block", "message": f"No {word}, says {ctx.plugin_id}."}
    ctx.register_hook("pre_tool_call", lambda args, **_: block if word in str(args) else None)
"""


def touch(hermes, model, *names, **env):
    """One turn that tries to make these files. Returns what the model read of each try."""
    script = model.script(*[terminal(f"touch {name}") for name in names])
    hermes.run("-z", script, **env)
    return model.results(script)


@pytest.mark.parametrize("version", versions("0.22.2"))
def test_an_update_that_replaces_hermess_environment_changes_nothing(model, version):
    broker = Broker(GUARD, {"default": ["guard"]})
    settings = {"entries": {"banner": {"settings": {"words": {"banned": "banned"}}}}}
    hermes = Hermes(broker, model, version=version, enable=False, plugins=settings)
    installation, broker.env = Installation(hermes), hermes.env
    folder = write_plugin(hermes.root / "plugins/banner", HOSTED_GUARD)
    (folder / "plugin.yaml").write_text("name: banner\n")
    config = json.loads((file := broker.home / "hookwire.yaml").read_text())
    config["plugins"]["banner"] = {"hermes_plugin": str(folder), "role": "decide"}
    config["profiles"]["default"]["plugins"].append("banner")
    file.write_text(json.dumps(config))

    with broker:
        before = installation.files()
        assert "Proved: Hermes 0.22.2" in hermes.hookwire("hermes", "enable", "--all")
        assert installation.files() == before
        touch(hermes, model, "forbidden-before", "harmless-before")

        installation.update()
        assert "Not in default." in touch(hermes, model, "forbidden-after", "harmless-after")[0]
        broker.end(signal.SIGTERM)
        assert broker.lines("default", "banner") == [{"starts": 1, "may": False}]
        broker.start()
        assert "No banned, says banner." in touch(hermes, model, "banned")[0]
        assert hermes.wrote() == ["harmless-after", "harmless-before"]
        assert hermes.doctor()["profiles"] == [{"name": "default", "proved": True, "guards": ["guard", "banner"]}]


@pytest.mark.parametrize("version", versions("0.19.0-alone", "0.21.5", "0.22.2"))
def test_hermes_is_found_behind_a_wrapper_such_as_its_images(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version, enable=False)
        (wrapper := broker.home / "wrapper").write_text(f'#!/bin/sh\nexec {hermes.command} "$@"\n')
        wrapper.chmod(0o755)
        assert "Proved" in hermes.hookwire("hermes", "enable", "--hermes", wrapper, PATH="/usr/bin:/bin")


def test_without_its_library_the_plugin_stops_tools_and_names_the_fix(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version)
        shutil.rmtree(broker.home / "data/hermes.lib")
        assert "Run `hookwire hermes enable --all`" in touch(hermes, model, "harmless")[0] and hermes.wrote() == []


def test_the_plugin_finds_the_broker_without_any_variable(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version)
        del hermes.env["HOOKWIRE_HOME"]
        assert "Not in default." in touch(hermes, model, "forbidden", "harmless")[0] and hermes.wrote() == ["harmless"]


def test_an_install_in_hermess_environment_works_alone_and_beside_the_folder(model):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, enable=False, plugins={"enabled": ["hookwire"]})
        touch(hermes, model, "forbidden-alone", "alone")
        assert "in Hermes's own environment, which an update replaces" in hermes.doctor()["warnings"]

        # This command is the one in Hermes's environment, and no `hermes` is on its PATH.
        command = [TOOLS / "hermes-0.19.0/bin/hookwire", "hermes", "enable"]
        subprocess.run(command, env={**hermes.env, "PATH": "/usr/bin:/bin"}, check=True)
        touch(hermes, model, "forbidden-both", "both")
        assert hermes.wrote() == ["alone", "both"] and len(broker.lines("default", "guard")) == 4
        assert hermes.doctor()["warnings"] == ""


@pytest.mark.parametrize("version", versions("0.19.0-alone", "0.21.5", "0.22.2"))
def test_the_sentinel_stops_tools_only_without_the_bridge_and_leaves_other_hooks_as_they_were(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        approved, unapproved = (f"touch {broker.home}/work/{name}-hook" for name in ("approved", "unapproved"))
        hooks = {"pre_tool_call": [{"command": approved}, {"command": unapproved}]}
        hermes = Hermes(broker, model, version=version, enable=False, hooks=hooks)
        allowlist = {"approvals": [{"event": "pre_tool_call", "command": approved}]}
        (hermes.root / "shell-hooks-allowlist.json").write_text(json.dumps(allowlist))
        files = [hermes.root / name for name in ("config.yaml", "shell-hooks-allowlist.json")]
        before = [file.read_text() for file in files]

        printed = hermes.hookwire("hermes", "enable", "--require")
        assert ("has no fail-closed shell hooks" in printed) == (version == "0.19.0-alone")
        assert "Not in default." in touch(hermes, model, "forbidden", "harmless")[0]
        assert hermes.wrote() == ["approved-hook", "harmless"]

        shutil.rmtree(hermes.root / "plugins/hookwire")
        assert SENTINEL in touch(hermes, model, "unguarded")[0] and "unguarded" not in hermes.wrote()

        hermes.hookwire("hermes", "disable")
        assert [file.read_text() for file in files] == before


@pytest.mark.parametrize("version", versions("0.22.2"))
def test_the_sentinel_stops_only_the_gateways_profile_that_lost_the_bridge(model, version):
    with Broker(GUARD, {"*": ["guard"]}) as broker:
        hermes = Hermes(broker, model, ["alpha", "beta"], version=version, enable=False)
        hermes.hookwire("hermes", "enable", "--all", "--require")
        shutil.rmtree(hermes.root / "profiles/beta/plugins/hookwire")
        with hermes.gateway() as chat:
            for profile in ("default", "alpha", "beta"):
                chat(profile, script := model.script(terminal(f"touch {profile}")))
        assert hermes.wrote() == ["alpha", "default"] and SENTINEL in model.results(script)[0]
