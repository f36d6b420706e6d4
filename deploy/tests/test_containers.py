"""Compose and Kubernetes. No container is started: the files are validated, and their processes run without one."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from checking import DEPLOY, files, make_secrets, run, secrets_named

from rig import HOOKWIRE, PATIENCE, ROOT
from rig.broker import Broker
from rig.hermes import Hermes
from rig.model import Model

DOCKERFILE = (DEPLOY / "container/Dockerfile").read_text()
# Each tag, and the stage that it is built from.
IMAGES = {tag: stage for stage, tag in re.findall(r"--target (\S+) --tag (\S+)", DOCKERFILE)}
STAGES = dict(re.findall(r"^FROM \S+ AS (\S+)\n((?:.+\n)*)", DOCKERFILE, re.MULTILINE))
OLDEST_KUBERNETES = "1.30"


@pytest.fixture
def model():
    with Model() as model:
        yield model
        model.shutdown()


def port(address):
    return int(address.rpartition(":")[2])


def test_each_image_names_a_user_by_number():
    """Kubernetes's runAsNonRoot refuses any other."""
    users = {stage: int(re.search(r"^USER (\d+)", STAGES[stage], re.MULTILINE)[1]) for stage in IMAGES.values()}
    assert 0 not in users.values()
    assert users["hermes"] != users["broker"]


def test_the_hermes_image_is_built_on_its_makers_image_pinned_by_digest():
    assert re.search(r"^FROM nousresearch/hermes-agent:\S+@sha256:[0-9a-f]{64} AS hermes$", DOCKERFILE, re.MULTILINE)


@pytest.mark.compose
def test_compose_reads_its_file_and_the_parts_meet():
    printed = run("docker-compose", "-f", DEPLOY / "compose/compose.yaml", "config", "--format=json", GUARD_TOKEN="x")
    services = json.loads(printed)["services"]
    built = {it["image"]: it["build"] for it in services.values() if "build" in it}
    assert {tag: build["target"] for tag, build in built.items()} == IMAGES
    assert all(Path(build["context"], build["dockerfile"]).read_text() == DOCKERFILE for build in built.values())

    config = yaml.safe_load((DEPLOY / "compose/hookwire.yaml").read_text())
    assert f"HOOKWIRE_LISTEN=0.0.0.0:{port(config['plugins']['guard']['address'])}\n" in STAGES["guard"]
    assert services["broker"]["ports"][0]["target"] == port(config["listen"]["http"])
    for name in ["guard", "jaeger"]:
        assert services[name]["networks"].keys() <= services["broker"]["networks"].keys()
    assert {it["host_ip"] for service in services.values() for it in service.get("ports", ())} == {"127.0.0.1"}


@pytest.mark.kubernetes
@pytest.mark.parametrize("name", files("*kustomization.yaml"))
def test_a_kustomization_builds_and_fits_the_schemas(name, tmp_path):
    (built := tmp_path / "built.yaml").write_text(run("kustomize", "build", (ROOT / name).parent))
    printed = run("kubernetes-validate", "--strict", "--kubernetes-version", OLDEST_KUBERNETES, built)
    # A kind that it has no schema for is only a warning.
    assert printed.count("passed for resource") == len(list(yaml.safe_load_all(built.read_text()))), printed


@pytest.mark.kubernetes
def test_the_pods_supply_what_the_configuration_names():
    built = yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes/base"))
    objects = {(it["kind"], it["metadata"]["name"]): it for it in built}
    pod = objects["StatefulSet", "hermes"]["spec"]["template"]["spec"]
    (guard,) = objects["Deployment", "guard"]["spec"]["template"]["spec"]["containers"]
    (broker,), (hermes,) = pod["initContainers"], pod["containers"]
    volumes = {it["name"]: it for it in pod["volumes"]}
    text = objects["ConfigMap", volumes["config"]["configMap"]["name"]]["data"]["hookwire.yaml"]
    config = yaml.safe_load(text)

    assert {it["image"] for it in [broker, hermes, guard]} == IMAGES.keys()
    projected = {item["path"] for it in volumes["secrets"]["projected"]["sources"] for item in it["secret"]["items"]}
    assert projected == secrets_named(text)
    assert broker["ports"][0]["containerPort"] == port(config["listen"]["http"])
    assert guard["ports"][0]["containerPort"] == port(config["plugins"]["guard"]["address"])
    assert {"name": "HOOKWIRE_GATEWAY_ADDRESS", "value": config["listen"]["gateway"]["address"]} in hermes["env"]
    assert {it["name"] for it in broker["volumeMounts"]}.isdisjoint(it["name"] for it in hermes["volumeMounts"])


@pytest.mark.kubernetes
def test_the_fleets_gateways_share_no_bot_token():
    built = yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes/fleet"))
    (gateways,) = [it["spec"] for it in built if (it["kind"], it["metadata"]["name"]) == ("StatefulSet", "hermes")]
    (hermes,) = gateways["template"]["spec"]["containers"]
    assert gateways["replicas"] > 1 and "envFrom" not in hermes
    assert {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}} in hermes["env"]
    mounts = {it["mountPath"]: it.get("subPathExpr") for it in hermes["volumeMounts"]}
    assert mounts == {"/etc/hermes/.env": "$(POD_NAME).env", "/home/hermes": None, "/tmp": None}


@pytest.mark.parametrize("folder", ["compose", "kubernetes/base"])
def test_the_entry_point_guards_a_hermes_that_has_a_home_of_its_own(folder, model, tmp_path):
    """With the deployment's own rules and way in, on free loopback ports, and without the plugins on other hosts."""
    text = (DEPLOY / folder / "hookwire.yaml").read_text()
    config = yaml.safe_load(text)
    door = config["listen"]["gateway"]
    door |= {"address": "127.0.0.1:0"} if "address" in door else {}
    broker = Broker({"rules": config["plugins"]["rules"]}, {"*": ["rules"]}, listen={"gateway": door})
    make_secrets(text, broker.home)

    with broker:
        hermes = Hermes(broker, model, version="0.19.0-alone", enable=False)
        env = {**hermes.env, "PATH": f"{HOOKWIRE.parent}:{hermes.env['PATH']}", "HOOKWIRE_HOME": str(tmp_path)}
        if "address" in door:
            env["HOOKWIRE_GATEWAY_ADDRESS"] = broker.status()["listeners"]["gateway"]
            env["HOOKWIRE_GATEWAY_TOKEN"] = (broker.home / door["tokens"][0]["token_file"]).read_text()
        else:
            env["HOOKWIRE_GATEWAY_ADDRESS"] = f"unix://{broker.home}/run/gateway.sock"

        commands = ["touch forbidden # push --force", "touch harmless"]
        script = model.script(*([("terminal", {"command": it})] for it in commands))
        entry = [DEPLOY / "container/guarded-hermes", "chat", "-q", script]
        subprocess.run(entry, env=env, cwd=hermes.work, stdin=subprocess.DEVNULL, timeout=PATIENCE, check=True)
        assert hermes.wrote() == ["harmless"]
        assert "No forced pushes." in model.heard(script)
