"""The hooks, and the ways of calling them, that Hermes gained after 0.19.0."""

import json
import subprocess

import pytest
import yaml

from rig import PATIENCE, ROOT, until
from rig.broker import Broker, scripted
from rig.hermes import Hermes, versions
from rig.irc import Irc

pytestmark = pytest.mark.parametrize("version", versions("0.22.2"))


def in_hermes(hermes, code):
    """Runs code in Hermes's Python, with its plugins loaded.

    Returns the JSON that the code prints last.
    """
    prelude = "import json\nfrom hermes_cli import plugins\nplugins.discover_plugins()"
    code = f"{prelude}\n{code}"
    command = [hermes.command.with_name("python"), "-c", code]
    printed = subprocess.check_output(
        command, env=hermes.env, text=True, timeout=PATIENCE
    )
    return json.loads(printed.splitlines()[-1])


def test_the_catalogue_has_every_hook(model, version):
    with Broker({}, {"default": []}) as broker:
        hermes = Hermes(broker, model, version=version, enable=False)
        known = in_hermes(hermes, "print(json.dumps(list(plugins.VALID_HOOKS)))")
    catalogue = yaml.safe_load((ROOT / "proto/catalogue.yaml").read_text())["hooks"]
    notices = [f"on_plugin_{name}" for name in ["down", "up", "gap", "bypass"]]
    others = ["tool_request", "llm_request", "on_score", *notices]
    assert {*known, *others} == catalogue.keys()


def test_calls_that_overlap_and_have_no_id_are_both_decided(model, version):
    # Neither script answers before the other has started, so the calls must overlap.
    wait_for_both = (
        "echo >> started; until [ $(wc -l < started) -eq 2 ]; do sleep 0.05; done"
    )
    script = f"""{wait_for_both}; echo '{{"context": "Both."}}'"""
    hooks = {"pre_llm_call": {"role": "transform", "deadline": "20s"}}
    plugins = {"pair": {"exec": ["sh", "-c", script], "hooks": hooks}}
    profiles = {"default": ["pair"]}
    with Broker(plugins, profiles) as broker:
        code = """
from concurrent.futures import ThreadPoolExecutor
def call(session):
    return plugins.invoke_hook("pre_llm_call", session_id=session)
with ThreadPoolExecutor(2) as threads:
    print(json.dumps(list(threads.map(call, "ab"))))
"""
        results = in_hermes(Hermes(broker, model, version=version), code)
        assert results == [[{"context": "Both."}]] * 2


def test_a_guard_answers_an_admitted_message_in_place_of_the_agent(model, version):
    plugins = {"gate": scripted({"post_gateway_admission": "veto"}, block="spam")}
    profiles = {"default": ["gate"]}
    with Broker(plugins, profiles) as broker:
        irc = Irc()
        spam = model.script()
        with irc.gateway(
            Hermes(broker, model, version=version, platforms=irc.platforms("#ops")),
            "#ops",
        ):
            irc.tell("#ops", f"spam {spam}")
            until(lambda: "Not in default." in str(irc.said), "the bot refuses")
            irc.tell("#ops", model.script("An answer."))
            until(lambda: "An answer." in str(irc.said), "the bot answers")
        assert model.heard(spam) == "[]"


def test_a_transform_sets_the_options_of_a_transcription(model, version):
    plugins = {
        "speech": scripted({"pre_transcription": "transform"}, swap={'"en"': '"fr"'})
    }
    with Broker(plugins, {"default": ["speech"]}) as broker:
        code = """
from tools.transcription_command import _apply_pre_transcription_hook as apply
options = {"model": "base", "language": "en", "prompt": None}
print(json.dumps(apply(file_path="a.ogg", provider="local", source="x", **options)))
"""
        assert in_hermes(Hermes(broker, model, version=version), code) == [
            "base",
            "fr",
            None,
        ]


def test_a_transform_classifies_an_api_error(model, version):
    final = json.dumps({"reason": "format_error", "retryable": False})
    plugins = {
        "classifier": scripted(
            {"transform_api_error_classification": "transform"}, swap={"{}": final}
        )
    }
    with Broker(plugins, {"default": ["classifier", "audit"]}) as broker:
        Hermes(broker, model, version=version).run("chat", "-q", model.script(500))
        errors = [
            event["payload"] for event in broker.events("default", "api_request_error")
        ]
        classifications = {
            (error["status_code"], error["reason"], error["retryable"])
            for error in errors
        }
        assert classifications == {(500, "format_error", False)}
