"""Choosing a device, vendors' wheels, and what the wheel carries."""

import os
import pickle
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import backplane
import pytest

COMMAND = Path(sys.executable).with_name("backplane")


def test_a_config_file_picks_the_device_and_explain_says_why(tmp_path, built):
    file = tmp_path / "app.toml"
    file.write_text(
        f'device = ["nope", "toy"]\nseed = 7\nplugins.paths = ["{built("tests/plugins")}"]\n'
        '[profile.host]\ndevice = "cpu"\n'
    )
    device = backplane.open(config=file)
    assert (device.id, device.seed, device.info.kind) == ("toy:0", 7, "accelerator")
    assert backplane.open(config=str(file), profile="host").id == "cpu:0"
    why = backplane.explain(config=file)
    assert why.selected == device.option and "Selected: toy:0" in str(why)
    assert [candidate.device for candidate in why.candidates] == ["nope", "toy:0"]
    assert {setting.key: setting.origin for setting in why.settings}["seed"].startswith(f"{file}:2")


def test_errors_have_codes_and_survive_pickling_and_odd_paths(tmp_path):
    for call, code in [
        (lambda: backplane.open("nope"), "unavailable"),
        (lambda: backplane.Config.parse("devise = 1"), "invalid_config"),
        (lambda: backplane.open(config=tmp_path / os.fsdecode(b"\xff")), "invalid_config"),
    ]:
        with pytest.raises(backplane.Error) as caught:
            call()
        again = pickle.loads(pickle.dumps(caught.value))
        assert (again.code, str(again)) == (code, str(caught.value))


def test_an_explanation_shows_a_path_that_is_not_utf8(tmp_path):
    file = tmp_path / os.fsdecode(b"caf\xe9.toml")
    file.write_text("seed = 1")
    why = backplane.explain("cpu", config=file)
    assert "caf" in str(why) and any("caf" in setting.origin for setting in why.settings)


def test_options_and_groups(built):
    option = backplane.DeviceOption("cpu", seed=2**64 - 1, options={"threads": 1})
    assert backplane.open(option).option.options["threads"] == "1"
    assert backplane.open(option).seed == 2**64 - 1
    config = backplane.Config.parse("backend.toy.devices = 3")
    registry = backplane.Registry(config, [built("tests/plugins")])
    group = registry.open_all("toy")
    assert [device.id for device in group] == ["toy:0", "toy:1", "toy:2"]
    group.set_active(2)
    assert group[group.active] == group[-1] != group[0] and len(group) == 3
    with pytest.raises(IndexError):
        group[3]
    assert len(registry.backend("toy").devices) == 3


def test_the_wheel_carries_its_plugins_the_probe_the_command_and_stubs():
    prefix = backplane.install_prefix()
    cpu = {info.name: info for info in backplane.Registry().backends()}["cpu"]
    assert (cpu.status, cpu.path) == ("ok", prefix / "lib/backplane/libbackplane_cpu.so")
    assert os.access(prefix / "lib/backplane/backplane-probe", os.X_OK)
    version = subprocess.check_output([COMMAND, "--version"], text=True).strip()
    assert version == backplane.__version__ == metadata.version("backplane-runtime")
    assert subprocess.run([COMMAND, "explain", "nope"], capture_output=True).returncode == 1


def test_the_stubs_accept_a_right_program_and_refuse_a_wrong_one(tmp_path):
    (tmp_path / "user.py").write_text(
        "import backplane\n"
        "stream = backplane.open('cpu').stream()\n"
        "x = stream.empty((2, 2), 'f32')\n"
        "backplane.ops.matmul(stream, x, x, x.transpose(), activation='relu')\n"
        "total: float = stream.download(x).sum() + x.shape[0]\n"
        "rank: int = backplane.ops.max(stream, None, x[0].reshape(1, -1), axis=0).T.rank\n"
        "backplane.ops.matmul(stream, x, x, 'b')\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "user.py"]
    lines = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True
    ).stdout.splitlines()
    assert {line.split(": ")[0] for line in lines} == {"user.py:7"}, lines


def install_vendor(folder, plugin, *entries):
    (folder / "acme").mkdir()
    (folder / "acme/__init__.py").write_text("import os\nhere = os.path.dirname(__file__)\n")
    shutil.copy(plugin, folder / "acme")
    (folder / "acme-1.dist-info").mkdir()
    (folder / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (folder / "acme-1.dist-info/entry_points.txt").write_text(
        "\n".join(["[backplane.plugins]", *entries])
    )


@pytest.mark.parametrize("value", ["acme", "acme:here"])
def test_a_vendors_wheel_adds_its_plugin(tmp_path, built, script, value):
    broken = ["gone = no_such_package", "empty = json"]
    install_vendor(tmp_path, built("tests/plugins/libbackplane_toy.so"), f"toy = {value}", *broken)
    result = script("print(bp.open('toy').id)", PYTHONPATH=tmp_path)
    assert result.stdout == "toy:0\n"
    assert "'gone'" in result.stderr and "has no libbackplane_" in result.stderr
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert b"Selected: toy:0" in subprocess.check_output(
        [COMMAND, "explain", "toy"], env=environment
    )


def test_a_plugin_builds_against_the_wheel(tmp_path, script):
    for command in (
        [COMMAND, "new", "acme", "--lang", "c"],
        ["cmake", "-S", "acme", "-B", "out", f"-DCMAKE_PREFIX_PATH={backplane.install_prefix()}"],
        ["cmake", "--build", "out"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    assert script("print(bp.Registry(None, ['out']).open('acme').id)").stdout == "acme:0\n"
