"""How the tracer reaches its backends, and what `doctor` says when it cannot."""

import json
import subprocess

import pytest

from rig import HOOKWIRE, PATIENCE, free_port
from rig.backends import Langfuse, Proxy
from rig.broker import Broker
from rig.tracing import detail, recording, replay, save, write_env


@pytest.fixture
def company(tmp_path):
    """Yields a Langfuse with a certificate of its own making, and that certificate."""
    key, certificate, both = (tmp_path / name for name in ("key", "ca.pem", "both"))
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=us "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(
        ["openssl", *options.split(), *files], check=True, capture_output=True
    )
    both.write_text(key.read_text() + certificate.read_text())
    with Langfuse(tls=both) as server:
        yield server, certificate
        server.shutdown()


def doctor(broker, **env):
    """Returns the report, and its findings about tracers by profile."""
    ran = subprocess.run(
        [HOOKWIRE, "doctor", "--json"],
        env={**broker.env, **env},
        capture_output=True,
        timeout=PATIENCE,
    )
    report = json.loads(ran.stdout)
    findings = {
        finding["subject"]: f"{finding['what']}; {finding['fix']}"
        for finding in report["warnings"] + report["problems"]
        if "plugin `tracer`" in finding["what"]
    }
    return report, findings


def test_the_proxy_and_the_authorities_come_from_the_broker_and_from_the_profile(
    company,
):
    langfuse, certificate = company
    tracer = {"builtin": "tracer", "config": langfuse.keys("{profile}")}
    profiles = {name: ["tracer"] for name in ("default", "direct", "untrusting")}
    broker = Broker({"tracer": tracer}, profiles)
    write_env(broker, "default", REQUESTS_CA_BUNDLE=certificate)
    write_env(broker, "direct", HERMES_CA_BUNDLE=certificate, NO_PROXY="127.0.0.1")
    events = recording("oneshot")
    with Proxy() as proxy:
        broker.env |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": ""}
        with broker:
            replay(broker, [{**event, "profile": "direct"} for event in events])
            assert (len(langfuse.spans), proxy.ports) == (4, [])
            replay(broker, events)
            assert (len(langfuse.spans), set(proxy.ports)) == (
                8,
                {langfuse.server_port},
            )

            untrusting = [{**event, "profile": "untrusting"} for event in events]
            broker.run("replay", save(broker, untrusting))
            said = detail(broker, "certificate", "untrusting")["detail"]
            assert "through the proxy 127.0.0.1" in said
            assert "me:pw" not in said + broker.log()

            del broker.env["HTTPS_PROXY"]
            assert "differ in HTTPS_PROXY" in doctor(broker)[1]["default"]


def test_a_switch_in_the_profiles_file_turns_tracing_off_and_status_says_so(langfuse):
    tracer = {"builtin": "tracer", "config": langfuse.keys("a")}
    broker = Broker({"tracer": tracer}, {"default": ["tracer"]})
    write_env(broker, "default", OTEL_SDK_DISABLED="true")
    with broker:
        replay(broker, recording("oneshot"))
        status = broker.plugin("default", "tracer")
        assert (status["state"], langfuse.statuses) == ("ready", [])
        assert "switched off by OTEL_SDK_DISABLED" in status["warnings"][0]

        write_env(broker, "default")
        assert "have changed since it started" in doctor(broker)[1]["default"]
        broker.run("reload")
        assert doctor(broker)[1] == {}
        replay(broker, recording("oneshot"))
        assert len(langfuse.spans) == 4


def test_doctor_names_a_wrong_key_or_address_before_any_turn(langfuse):
    def with_langfuse(**settings):
        return {"langfuse": {**langfuse.keys("a")["langfuse"], **settings}}

    closed = f"http://127.0.0.1:{free_port()}"
    cases = {
        "good": ({**with_langfuse(), "otlp": {"endpoint": langfuse.url}}, None),
        "key": (with_langfuse(secret_key="sk-lf-hush"), "the project's region"),
        "none": ({}, "has no keys"),
        "form": (with_langfuse(secret_key="hush"), "starts with sk-lf-"),
        "path": (
            with_langfuse(base_url=f"{langfuse.url}/x"),
            "404 Not Found; check its",
        ),
        "port": ({"otlp": {"endpoint": closed}}, "is unreachable (Connection refused"),
        "grpc": ({"otlp": {"endpoint": langfuse.url, "protocol": "grpc"}}, "over gRPC"),
    }
    profiles = {name: [{"tracer": {"config": case[0]}}] for name, case in cases.items()}
    with Broker({"tracer": {"builtin": "tracer"}}, profiles) as broker:
        report, findings = doctor(broker)
    assert [(it["profile"], it["ok"]) for it in report["backends"]] == [
        (name, name == "good") for name in ["good", *cases]
    ]
    assert findings.keys() == cases.keys() - {"good"}
    for name, finding in findings.items():
        assert cases[name][1] in finding
        assert "hush" not in finding
    assert langfuse.spans == []
