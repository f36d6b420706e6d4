"""The alert rules and the dashboard, against a broker with a failure to report."""

import json
import re
import subprocess
import sys
import urllib.parse

import pytest
import yaml
from checking import DEPLOY, run

from rig import open_url, until
from rig.broker import Broker
from rig.hermes import stopping

ALERTS = DEPLOY / "prometheus/alerts.yml"
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load(ALERTS.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((DEPLOY / "grafana/hookwire.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
# Each expression, and the text that shows its labels.
QUERIES = [
    *(
        (rule["expr"], " ".join(rule["annotations"].values()))
        for rule in RULES.values()
    ),
    *((target["expr"], target.get("legendFormat", "")) for target in TARGETS),
    *(
        (variable["query"], "")
        for variable in DASHBOARD["templating"]["list"]
        if variable["type"] == "query"
    ),
]
MATCHER = r'(\w+)(=|!=|=~|!~)"([^"]*)"'


def get(address, path):
    with open_url(f"http://{address}{path}") as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def broker():
    failing = {"role": "veto", "on_failure": "skip", "deadline": "20s"}
    plugins = {
        "broken": {"exec": ["echo", "not JSON"], "hooks": {"pre_tool_call": failing}}
    }
    profiles = {"work": ["audit", "broken"]}
    with Broker(plugins, profiles, listen={"http": "127.0.0.1:0"}) as broker:
        # Only a host's event gives a profile a time, and `emit` is no host.
        host = (
            "import hookwire; payload = {'tool_name': 'todo', 'args': {}};"
            "hookwire.Gateway().fire('pre_tool_call', 'work', payload)"
        )
        run(sys.executable, "-c", host, HOOKWIRE_HOME=str(broker.home))
        broker.events("work", "pre_tool_call")
        yield broker


@pytest.fixture(scope="module")
def metrics(broker):
    return get(broker.status()["listeners"]["http"], "/metrics")


@pytest.mark.prometheus
def test_the_rules_pass_their_tests_and_each_has_one():
    tests = ALERTS.with_suffix(".test.yml")
    run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    run("promtool", "test", "rules", tests)
    cases = [
        case
        for test in yaml.safe_load(tests.read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == RULES.keys()


@pytest.mark.prometheus
def test_promtool_finds_no_fault_with_the_metrics(metrics):
    assert run("promtool", "check", "metrics", input=metrics) == ""


def test_every_metric_and_label_that_is_named_exists(metrics):
    served = {}
    for name, labels in re.findall(r"^(\w+)(\S*)", metrics, re.MULTILINE):
        scraped = {("job", ""), ("instance", "")}
        served.setdefault(name, scraped).update(
            (label, value) for label, _, value in re.findall(MATCHER, labels)
        )

    for expression, text in QUERIES:
        selectors = re.findall(r"(hookwire_\w+)(\{.*?\})?", expression)
        assert selectors, expression
        labels = set()
        for name, matchers in selectors:
            assert name in served, expression
            own_labels = {label for label, _ in served[name]}
            labels |= own_labels
            for label, operator, value in re.findall(MATCHER, matchers):
                if operator == "=":
                    assert (label, value) in served[name], expression
                else:
                    assert label in own_labels, expression
        listed = re.findall(r"\b(?:by|on) \((.*?)\)", expression) + re.findall(
            r"^label_values.*, (\w+)", expression
        )
        shown = re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", text)
        assert {*re.findall(r"\w+", " ".join(listed)), *shown} <= labels, expression


@pytest.mark.prometheus
def test_real_prometheus_fills_every_panel_and_alerts_on_a_single_failure(
    broker, tmp_path
):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [
            {
                "job_name": "any",
                "static_configs": [{"targets": [broker.status()["listeners"]["http"]]}],
            }
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    log = tmp_path / "log"
    with (
        log.open("w") as stderr,
        stopping(subprocess.Popen(["prometheus", *flags], cwd=tmp_path, stderr=stderr)),
    ):
        until(lambda: "Server is ready" in log.read_text(), "Prometheus starts")
        address = until(
            lambda: re.search(r'"Listening on" .*address=(\S+)', log.read_text())
        )[1]

        def query(expression):
            expression = re.sub(r"\$(instance|profile)", ".*", expression).replace(
                "$__rate_interval", "1m"
            )
            answer = get(
                address,
                "/api/v1/query?" + urllib.parse.urlencode({"query": expression}),
            )
            return json.loads(answer)["data"]["result"]

        until(
            lambda: query("count_over_time(hookwire_ready[1m]) > 3"),
            "it has scraped enough for a rate",
        )
        assert [target["expr"] for target in TARGETS if not query(target["expr"])] == []
        alerts = {alert["metric"]["alertname"] for alert in query("ALERTS")}
        assert alerts == {"HookwireGuardFailing", "HookwireFailingOpen"}
