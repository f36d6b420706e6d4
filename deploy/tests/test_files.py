"""Each configuration, unit and workflow, through the tool that will read it."""

import re
import shutil

import pytest
from checking import DEPLOY, files, make_secrets, run

from rig import HOOKWIRE, ROOT, TOOLS

TOKEN = "5f0c2a9e7b314d68a1c4e8f2d6b09a37"
VARIABLES = {
    "GUARD_TOKEN": TOKEN,
    "HOOKWIRE_TOKEN": TOKEN,
    "HOOKWIRE_LISTEN": "127.0.0.1:7450",
}
VARIABLES |= {"NATS_PASSWORD": TOKEN, "POD_INDEX": "1"}
CONFIGS = [
    pytest.param(name, marks=pytest.mark.examples)
    if name.startswith("examples/")
    else name
    for name in files("*hookwire.yaml")
    # The fixtures of past releases need a setup of their own, and have their own tests.
    if not name.startswith("compatibility/")
]
GATEWAYS = ["hermes-gateway.service", "hermes-gateway-work.service"]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_configuration_is_valid_and_draws_no_warning(name, tmp_path):
    config = ROOT / name
    make_secrets(config.read_text(), tmp_path)
    for neighbour in config.parent.iterdir():
        (tmp_path / neighbour.name).symlink_to(neighbour)
    printed = run(HOOKWIRE, "check", tmp_path / config.name, **VARIABLES)
    assert "warning" not in printed


@pytest.mark.actionlint
def test_the_workflows_pass_actionlint():
    assert run("actionlint", *files(".github/workflows/*")) == ""


@pytest.fixture
def verify(tmp_path):
    """Installs the units in a new home, beside two that Hermes wrote for gateways."""
    units = shutil.copytree(DEPLOY / "systemd", tmp_path / ".config/systemd/user")
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/hookwire").symlink_to(HOOKWIRE)
    home = {
        "HOME": str(tmp_path),
        "XDG_CONFIG_HOME": str(tmp_path / ".config"),
        "XDG_RUNTIME_DIR": str(tmp_path),
    }
    write = (
        "import pathlib, sys; from hermes_cli import gateway;"
        "unit = pathlib.Path(sys.argv[1], gateway.get_service_name() + '.service');"
        "unit.write_text(gateway.generate_systemd_unit())"
    )
    for folder in [tmp_path / ".hermes", tmp_path / ".hermes/profiles/work"]:
        folder.mkdir(parents=True)
        run(
            TOOLS / "hermes-0.19.0/bin/python",
            "-c",
            write,
            units,
            HERMES_HOME=str(folder),
            **home,
        )
    names = ["hookwire.service", "hookwire.socket", *GATEWAYS]
    return lambda **variables: run(
        "systemd-analyze", "--user", "verify", *names, **variables, **home
    )


@pytest.mark.systemd
def test_systemd_orders_each_gateway_after_the_broker_and_ties_it_no_closer(
    verify, tmp_path
):
    # A key that it does not know is only a warning.
    assert verify(SYSTEMD_LOG_LEVEL="warning") == ""

    # The debug level prints each unit as it was loaded. Log lines would land in the
    # middle of that buffered text.
    _, *parts = re.split(
        r"-> Unit (\S+):", verify(SYSTEMD_LOG_LEVEL="debug", SYSTEMD_LOG_TARGET="null")
    )
    loaded = dict(zip(parts[::2], parts[1::2], strict=True))
    home = tmp_path / ".hookwire"
    for gateway in GATEWAYS:
        assert set(re.findall(r"(\w+): hookwire\.s", loaded[gateway])) == {
            "Wants",
            "After",
            "References",
        }
    for service in ["hookwire.service", *GATEWAYS]:
        assert f"Environment: HOOKWIRE_HOME={home}\n" in loaded[service]
    sockets = re.findall(r"ListenStream: (.*)", loaded["hookwire.socket"])
    assert sorted(sockets) == [
        f"{home}/run/{service}.sock" for service in ["admin", "gateway", "plugin"]
    ]
