"""The deployments for Compose and Kubernetes.

No container is started. The files are validated, and their processes run without one.
"""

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
from rig.model import Model, terminal

DOCKERFILE = (DEPLOY / "container/Dockerfile").read_text()
# Each tag, and the stage that it is built from.
IMAGES = {
    tag: stage for stage, tag in re.findall(r"--target (\S+) --tag (\S+)", DOCKERFILE)
}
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
    users = {
        stage: int(re.search(r"^USER (\d+)", STAGES[stage], re.MULTILINE)[1])
        for stage in IMAGES.values()
    }
    assert 0 not in users.values()
    assert users["hermes"] != users["broker"]


def test_the_hermes_image_is_built_on_its_makers_image_pinned_by_digest():
    assert re.search(
        r"^FROM nousresearch/hermes-agent:\S+@sha256:[0-9a-f]{64} AS hermes$",
        DOCKERFILE,
        re.MULTILINE,
    )


@pytest.mark.compose
def test_compose_reads_its_file_and_the_parts_meet():
    printed = run(
        "docker-compose",
        "-f",
        DEPLOY / "compose/compose.yaml",
        "config",
        "--format=json",
        GUARD_TOKEN="x",
    )
    services = json.loads(printed)["services"]
    built = {
        service["image"]: service["build"]
        for service in services.values()
        if "build" in service
    }
    assert {tag: build["target"] for tag, build in built.items()} == IMAGES
    assert all(
        Path(build["context"], build["dockerfile"]).read_text() == DOCKERFILE
        for build in built.values()
    )

    config = yaml.safe_load((DEPLOY / "compose/hookwire.yaml").read_text())
    listen = f"HOOKWIRE_LISTEN=0.0.0.0:{port(config['plugins']['guard']['address'])}\n"
    assert listen in STAGES["guard"]
    assert services["broker"]["ports"][0]["target"] == port(config["listen"]["http"])
    for name in ["guard", "jaeger"]:
        assert (
            services[name]["networks"].keys() <= services["broker"]["networks"].keys()
        )
    host_ips = {
        published["host_ip"]
        for service in services.values()
        for published in service.get("ports", ())
    }
    assert host_ips == {"127.0.0.1"}


@pytest.mark.kubernetes
@pytest.mark.parametrize("name", files("*kustomization.yaml"))
def test_a_kustomization_builds_and_fits_the_schemas(name, tmp_path):
    built = tmp_path / "built.yaml"
    built.write_text(run("kustomize", "build", (ROOT / name).parent))
    printed = run(
        "kubernetes-validate",
        "--strict",
        "--kubernetes-version",
        OLDEST_KUBERNETES,
        built,
    )
    # A kind that it has no schema for is only a warning.
    assert printed.count("passed for resource") == len(
        list(yaml.safe_load_all(built.read_text()))
    ), printed


@pytest.mark.kubernetes
def test_the_pods_supply_what_the_configuration_names():
    built = yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes/base"))
    objects = {
        (resource["kind"], resource["metadata"]["name"]): resource for resource in built
    }
    pod = objects["StatefulSet", "hermes"]["spec"]["template"]["spec"]
    (guard,) = objects["Deployment", "guard"]["spec"]["template"]["spec"]["containers"]
    (broker,) = pod["initContainers"]
    (hermes,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    text = objects["ConfigMap", volumes["config"]["configMap"]["name"]]["data"][
        "hookwire.yaml"
    ]
    config = yaml.safe_load(text)

    images = {container["image"] for container in [broker, hermes, guard]}
    assert images == IMAGES.keys()
    projected = {
        item["path"]
        for source in volumes["secrets"]["projected"]["sources"]
        for item in source["secret"]["items"]
    }
    assert projected == secrets_named(text)
    assert broker["ports"][0]["containerPort"] == port(config["listen"]["http"])
    assert guard["ports"][0]["containerPort"] == port(
        config["plugins"]["guard"]["address"]
    )
    gateway_address = {
        "name": "HOOKWIRE_GATEWAY_ADDRESS",
        "value": config["listen"]["gateway"]["address"],
    }
    assert gateway_address in hermes["env"]
    assert {mount["name"] for mount in broker["volumeMounts"]}.isdisjoint(
        mount["name"] for mount in hermes["volumeMounts"]
    )


@pytest.mark.kubernetes
def test_the_fleets_gateways_share_no_bot_token():
    built = yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes/fleet"))
    (gateways,) = [
        resource["spec"]
        for resource in built
        if (resource["kind"], resource["metadata"]["name"]) == ("StatefulSet", "hermes")
    ]
    (hermes,) = gateways["template"]["spec"]["containers"]
    assert gateways["replicas"] > 1
    assert "envFrom" not in hermes
    pod_name = {
        "name": "POD_NAME",
        "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}},
    }
    assert pod_name in hermes["env"]
    mounts = {
        mount["mountPath"]: mount.get("subPathExpr") for mount in hermes["volumeMounts"]
    }
    assert mounts == {
        "/etc/hermes/.env": "$(POD_NAME).env",
        "/home/hermes": None,
        "/tmp": None,
    }


@pytest.mark.parametrize("folder", ["compose", "kubernetes/base"])
def test_the_entry_point_guards_a_hermes_that_has_a_home_of_its_own(
    folder, model, tmp_path
):
    """Uses the deployment's own rules and gateway listener, on a free loopback port.

    The plugins that run on other machines are left out.
    """
    text = (DEPLOY / folder / "hookwire.yaml").read_text()
    config = yaml.safe_load(text)
    listener = config["listen"]["gateway"]
    if "address" in listener:
        listener["address"] = "127.0.0.1:0"
    broker = Broker(
        {"rules": config["plugins"]["rules"]},
        {"*": ["rules"]},
        listen={"gateway": listener},
    )
    make_secrets(text, broker.home)

    with broker:
        hermes = Hermes(broker, model, version="0.19.0-alone", enable=False)
        env = {
            **hermes.env,
            "PATH": f"{HOOKWIRE.parent}:{hermes.env['PATH']}",
            "HOOKWIRE_HOME": str(tmp_path),
        }
        if "address" in listener:
            env["HOOKWIRE_GATEWAY_ADDRESS"] = broker.status()["listeners"]["gateway"]
            env["HOOKWIRE_GATEWAY_TOKEN"] = (
                broker.home / listener["tokens"][0]["token_file"]
            ).read_text()
        else:
            env["HOOKWIRE_GATEWAY_ADDRESS"] = f"unix://{broker.home}/run/gateway.sock"

        commands = ["touch forbidden # push --force", "touch harmless"]
        script = model.script(*[terminal(command) for command in commands])
        entry = [DEPLOY / "container/guarded-hermes", "chat", "-q", script]
        subprocess.run(
            entry,
            env=env,
            cwd=hermes.work,
            stdin=subprocess.DEVNULL,
            timeout=PATIENCE,
            check=True,
        )
        assert hermes.wrote() == ["harmless"]
        assert "No forced pushes." in model.heard(script)
