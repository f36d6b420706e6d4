"""`hookwire hermes import`, with real Hermes as the judge of what is the same."""

import json
import os
import random
import subprocess

import pytest
import yaml

from rig import HOOKWIRE, PATIENCE
from rig.broker import Broker
from rig.hermes import Hermes
from rig.model import terminal

OWN_CONFIG = """# My rules.
version: 1
plugins:
  audit: {builtin: jsonl}  # Keep this.
profiles:
  default:
    plugins: [audit]
"""
GUARD = """
import os
def register(ctx):
    def judge(args, **_):
        if os.environ["BANNED"] in str(args):
            return {"action": "block", "message": ctx.manifest.name + " says no"}
        return "fine"
    ctx.register_hook("pre_tool_call", judge)
"""
WRAPPER = "def register(ctx): ctx.register_middleware('tool_execution', print)"
# Prints, as JSON, what each shell hook of the profile makes Hermes do with a call.
ASK_HERMES = """
import json, sys
from agent import shell_hooks
from hermes_cli.config import load_config
specs = shell_hooks.iter_configured_hooks(load_config())
call = lambda spec: shell_hooks._make_callback(spec)(tool_name=spec.matcher, args={})
print(json.dumps([call(spec) for spec in specs]))
"""
REPLIES = [
    "exit 1",
    "exit 2",
    "echo ok",
    "echo '[1]'; echo a warning >&2",
    *(
        f"echo '{json.dumps(reply)}'"
        for reply in [
            {"decision": "approve"},
            {"action": "approve", "message": "Sure?"},
            {"context": "a hint"},
            {"continue": True, "hookSpecificOutput": {"permissionDecision": "allow"}},
            {"action": "warn", "message": 7},
            {"action": "block"},
            {"decision": "block", "reason": "Why.", "message": "Not this."},
            {"action": "modify", "args": {"more": 1}},
            {"action": "modify"},
        ]
    ),
]


@pytest.fixture
def broker():
    broker = Broker({}, {})
    (broker.home / "hookwire.yaml").write_text(OWN_CONFIG)
    yield broker
    broker.remove_home()


def new_hermes(broker, model, profiles=(), **config):
    hermes = Hermes(broker, model, profiles, enable=False, **config)
    broker.env = hermes.env
    return hermes


def python(hermes, code):
    command = [hermes.command.with_name("python"), "-c", code]
    output = subprocess.check_output(command, env=hermes.env, timeout=PATIENCE)
    return json.loads(output)


def files_in(broker, hermes):
    paths = [broker.home / "hookwire.yaml", *hermes.root.glob("*.yaml")]
    paths += [*hermes.root.glob(".hookwire*"), *hermes.root.glob("plugins/*")]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_apply_moves_what_hermes_finds_and_everything_works_as_before(
    broker, model, version
):
    log = broker.home / "log"
    logger = {
        "command": "sh -c 'cat >> \"${LOG}\"; pwd >> ${LOG}'",
        "matcher": "(?!x).*",
    }
    enabled = ["by-its-name", "safety/folder", "wrapper"]
    hermes = new_hermes(
        broker,
        model,
        ["work"],
        version=version,
        plugins={"enabled": enabled},
        hooks={"pre_tool_call": [logger]},
        hooks_auto_accept=True,
    )
    hermes.add_plugin("safety/folder", GUARD)
    (hermes.root / "plugins/safety/folder/plugin.yaml").write_text("name: by-its-name")
    hermes.add_plugin("wrapper", WRAPPER)
    (hermes.root / ".env").write_text(f"ROOT=tur\nBANNED=${{ROOT}}nip\nLOG={log}\n")
    (hermes.root / "profiles/work/.env").write_text("BANNED=touch\n")
    # Hermes's settings are often a hard link into a repository.
    linked = broker.home / "linked.yaml"
    os.link(hermes.root / "config.yaml", linked)
    earlier = linked.read_text()

    with broker:
        printed = hermes.hookwire("hermes", "import", "--apply")
        assert "plugin wrapper: it wraps tool_execution" in printed
        assert "A guard that hangs or crashes blocks the call" in printed
        merged = (broker.home / "hookwire.yaml").read_text()
        assert merged.startswith(OWN_CONFIG.partition("profiles")[0])
        names = yaml.safe_load(merged)["profiles"]["default"]["plugins"]
        assert names == ["audit", "folder", "pre_tool_call"]
        settings = yaml.safe_load(linked.read_text())
        assert settings["plugins"]["enabled"] == ["hookwire", "wrapper"]
        [backups] = (broker.home / "backups").iterdir()
        assert (backups / "default.config.yaml").read_text() == earlier
        assert (backups / "hookwire.yaml").read_text() == OWN_CONFIG

        blocked, allowed = (
            broker.emit("pre_tool_call", "default", tool_name="terminal", args=args)
            for args in ({"command": "touch turnip"}, {"command": "touch carrot"})
        )
        assert blocked["message"] == "by-its-name says no"
        assert allowed["verdict"] == "allow"
        log.unlink()
        hermes.run("chat", "-q", model.script(terminal("touch turnip")))
        assert hermes.wrote() == []
        assert log.read_text().count("touch turnip") == 1
        assert log.read_text().endswith(f"{hermes.work.resolve()}\n")

        before = files_in(broker, hermes)
        assert "nothing to move" in hermes.hookwire("hermes", "import", "--apply")
        assert files_in(broker, hermes) == before

        hermes.hookwire("hermes", "disable", "--profile", "default")
        printed = hermes.hookwire("hermes", "enable", "--profile", "default")
        assert "default: plugin by-its-name runs both in Hermes and as a" in printed


def test_a_plugin_is_not_taken_for_another_with_the_same_last_name(broker, model):
    hermes = new_hermes(broker, model, plugins={"enabled": ["work/guard"]})
    for place in ("work", "home"):
        hermes.add_plugin(f"{place}/guard", GUARD.replace("BANNED", f"AT_{place}"))
        (hermes.root / f"plugins/{place}/guard/plugin.yaml").write_text(
            f"name: at-{place}"
        )
    (hermes.root / ".env").write_text("AT_work=turnip\nAT_home=carrot\n")
    with broker:
        hermes.hookwire("hermes", "import", "--apply")
        file = hermes.root / "config.yaml"
        settings = yaml.safe_load(file.read_text())
        settings["plugins"]["enabled"].append("home/guard")
        file.write_text(yaml.safe_dump(settings))
        hermes.hookwire("hermes", "import", "--apply")

        assert yaml.safe_load(file.read_text())["plugins"]["enabled"] == ["hookwire"]
        for word, guard in [("turnip", "at-work"), ("carrot", "at-home")]:
            call = {"tool_name": "terminal", "args": {"command": word}}
            decision = broker.emit("pre_tool_call", "default", **call)
            assert decision["message"] == f"{guard} says no"


def test_nothing_moves_that_would_lose_the_administrators_variables(
    broker, model, version, tmp_path
):
    hermes = new_hermes(broker, model, version=version, plugins={"enabled": ["guard"]})
    hermes.add_plugin("guard", GUARD)
    (tmp_path / ".env").write_text("BANNED=turnip\n")
    printed = hermes.hookwire("hermes", "import", HERMES_MANAGED_DIR=str(tmp_path))
    assert yaml.safe_load(printed)["plugins"] is None
    assert f"the administrator's {tmp_path}/.env" in printed


def test_import_and_doctor_name_a_required_variable_that_is_missing(broker, model):
    hermes = new_hermes(broker, model, plugins={"enabled": ["guard"]})
    hermes.add_plugin("guard", GUARD)
    manifest = "name: guard\nrequires_env: [BANNED]\n"
    (hermes.root / "plugins/guard/plugin.yaml").write_text(manifest)
    with broker:
        assert "it asks for BANNED" in hermes.hookwire("hermes", "import", "--apply")
        assert "`guard` asks for BANNED" in hermes.doctor()["warnings"]


def test_apply_changes_nothing_if_a_step_fails(broker, model):
    hermes = new_hermes(broker, model, plugins={"enabled": ["guard"]})
    hermes.add_plugin("guard", GUARD)
    before = files_in(broker, hermes)
    printed = hermes.hookwire("hermes", "import", "--apply", code=1)
    assert "needs a running broker" in printed

    with broker:
        # In safe mode Hermes loads no bridge, so the proof fails.
        printed = hermes.hookwire(
            "hermes", "import", "--apply", code=1, HERMES_SAFE_MODE="1"
        )
        assert "nothing was changed: the proof failed" in printed
        assert files_in(broker, hermes) == before
        plugins = broker.status()["profiles"][0]["plugins"]
        assert [plugin["name"] for plugin in plugins] == ["audit"]


@pytest.mark.repackaged
def test_settings_that_are_mounted_by_themselves_can_be_edited(broker, model):
    hermes = new_hermes(broker, model)
    settings, mounted = hermes.root / "config.yaml", broker.home / "mounted.yaml"
    mounted.write_text(settings.read_text())
    script = 'mount --bind "$1" "$2" && exec "$3" hermes enable'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", mounted, settings]
    with broker:
        subprocess.run([*command, HOOKWIRE], env=hermes.env, check=True)
        assert yaml.safe_load(mounted.read_text())["plugins"]["enabled"] == ["hookwire"]


def test_each_reply_of_a_shell_hook_has_the_effect_that_it_had(broker, model, version):
    hooks = []
    for number, reply in enumerate(REPLIES):
        script = broker.home / f"reply{number}.sh"
        script.write_text(reply)
        hooks.append({"command": f"sh {script}", "matcher": f"tool{number}"})
    config = {"hooks": {"pre_tool_call": hooks}, "hooks_auto_accept": True}
    hermes = new_hermes(broker, model, version=version, **config)
    directives = python(hermes, ASK_HERMES)
    (broker.home / "hookwire.yaml").write_text(hermes.hookwire("hermes", "import"))

    with broker:
        for number, directive in enumerate(directives):
            call = {"tool_name": f"tool{number}", "args": {}}
            decision = broker.emit("pre_tool_call", "default", **call)
            directive = directive or {}
            verdicts = {"block": "block", "approve": "ask"}
            verdict = verdicts.get(directive.get("action"), "allow")
            assert decision["verdict"] == verdict, REPLIES[number]
            assert decision.get("value") == directive.get("args"), REPLIES[number]
            if "message" in directive:
                assert decision["message"] == directive["message"]


def random_env_file(seed):
    generator = random.Random(seed)
    starts = ["V{}=", "export V{} = ", "'V{}'=", "V{}_KEY=", "# V{}=", "V{}", "  V{}="]
    pieces = ["a", " ", "é", "'", '"', "\\", "\\n", "#", " #", "=", "$V0", "\n", "\r\n"]
    pieces += ["${V0}", "${V1:-b}", "${HOME}", "${", "}"]
    lines = []
    for number in range(12):
        value = "".join(generator.choices(pieces, k=generator.randrange(6)))
        quote = generator.choice(["", "", "'", '"'])
        lines.append(generator.choice(starts).format(number) + quote + value + quote)
    return "\n".join(lines)


def test_an_env_file_is_read_as_hermes_reads_it(model):
    plugin = {
        "exec": ["sh", "-c", 'env -0 > "$HOOKWIRE_DATA_DIR/variables"'],
        "env_from": {"file": "{profile}.env", "keys": "V*", "format": "dotenv"},
        "hooks": {"pre_llm_call": {"role": "transform", "deadline": "20s"}},
    }
    profiles = [f"p{seed}" for seed in range(40)]
    broker = Broker({"it": plugin}, dict.fromkeys(profiles, "it"))
    hermes = new_hermes(broker, model)
    for profile in profiles:
        (broker.home / f"{profile}.env").write_bytes(random_env_file(profile).encode())
    read_by_hermes = f"""
import json, os
from hermes_cli.env_loader import _load_dotenv_with_fallback
found = []
for profile in {profiles}:
    _load_dotenv_with_fallback(f"{broker.home}/{{profile}}.env", override=True)
    names = [name for name in os.environ if name.startswith("V")]
    found.append({{name: os.environ.pop(name) for name in names}})
print(json.dumps(found))
"""
    with broker:
        for profile, wanted in zip(
            profiles, python(hermes, read_by_hermes), strict=True
        ):
            broker.emit("pre_llm_call", profile)
            listing = (broker.home / "data/it" / profile / "variables").read_bytes()
            lines = [line for line in listing.decode().split("\0") if line[:1] == "V"]
            # A shell passes on only the names that it could use itself.
            wanted = {name: it for name, it in wanted.items() if name.isidentifier()}
            got = dict(line.split("=", 1) for line in lines)
            got = {name: it for name, it in got.items() if name.isidentifier()}
            assert got == wanted, random_env_file(profile)


def test_hermes_limits_each_piece_of_context_by_itself(broker, model, version):
    script = broker.home / "context.sh"
    script.write_text(
        """printf '{"context": "%s"}' "$(printf %6000s | tr ' ' "$1")" """
    )
    hooks = {"pre_llm_call": [{"command": f"sh {script} {mark}"} for mark in "@~"]}
    hermes = new_hermes(
        broker, model, version=version, hooks=hooks, hooks_auto_accept=True
    )
    with broker:
        hermes.hookwire("hermes", "import", "--apply")
        message = model.script()
        hermes.run("chat", "-q", message)
    assert f"{'@' * 6000}\\n\\n{'~' * 6000}" in model.heard(message)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("ctx.register_platform('chat')", "it would lose: platform chat"),
        ("ctx.register_tool('terminal', 'mine', {}, print)", "tool `terminal`"),
        ("lambda: ctx.subagent_lifecycle.launch()", "`subagent_lifecycle`"),
        ("lambda: ctx.emit('seen')", "`ctx.emit`"),
        ("import tools.ansi_strip as it; it.strip_ansi = register", "it replaces"),
        (
            "ctx.register_hook('pre_gateway_dispatch', lambda gateway: gateway.name)",
            "`gateway`",
        ),
    ],
)
def test_a_plugin_that_would_not_work_whole_stays(broker, model, source, reason):
    hermes = new_hermes(broker, model, plugins={"enabled": ["mine"]})
    hook = "ctx.register_hook('post_tool_call', print)"
    hermes.add_plugin("mine", f"def register(ctx):\n    {hook}\n    {source}\n")
    printed = hermes.hookwire("hermes", "import")
    assert yaml.safe_load(printed)["plugins"] is None
    assert reason in printed.partition("# What cannot move:")[2]
