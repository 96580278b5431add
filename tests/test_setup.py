"""`scripts/setup`, in a copy of the checkout, with Pythons that only record what they are asked."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FAKE_PYTHON = """#!/bin/bash
case "$*" in
  *sys.executable*) echo "$0" ;;
  *print*version_info*) echo {release} ;;
  *sys.exit*) exit {is_too_old} ;;
  *venv*) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python ;;
  *"pip config"*) echo "$PIP_SETTINGS" ;;
  *--index-url*) echo "torch for a CPU"; exit "${{INDEX_STATUS:-0}}" ;;
  *pip*) echo "installing ${{@: -1}} on {release}" ;;
esac
"""


@pytest.fixture
def set_up(tmp_path):
    for name in ("scripts/setup", ".python-version", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tools := tmp_path / "bin").mkdir()
    for tool in ("bash", "cat", "cp", "dirname", "mkdir", "rm", "uname"):
        (tools / tool).symlink_to(shutil.which(tool))

    def set_up(*options, environment=(), **releases):
        for name, release in releases.items():
            (tools / name).write_text(FAKE_PYTHON.format(release=release, is_too_old=int(release < "3.14")))
            (tools / name).chmod(0o755)
        env = {"PATH": tools, **dict(environment)}
        return subprocess.run([tmp_path / "scripts/setup", *options], env=env, capture_output=True, text=True)

    return set_up


def test_an_old_python_is_named_and_its_environment_is_replaced_once_there_is_a_newer_one(set_up, tmp_path):
    refused = set_up(python3="3.11")
    assert (refused.returncode, "3.14 or later" in refused.stderr, "is Python 3.11" in refused.stderr) == (
        1,
        True,
        True,
    )
    subprocess.run([tmp_path / "bin/python3", "-m", "venv"], cwd=tmp_path, check=True)
    assert set_up(python3="3.15").stdout == "installing .[cluster,dev] on 3.15\n"
    assert set_up().stdout == ""
    assert set_up(**{"python3.14": "3.14"}).stdout == "installing .[cluster,dev] on 3.14\n"


def test_serving_installs_less_and_takes_nothing_away(set_up):
    assert set_up("--lean", python3="3.15").stdout == "torch for a CPU\ninstalling . on 3.15\n"
    assert set_up("--lean").stdout == ""
    assert set_up().stdout == "installing .[cluster,dev] on 3.15\n"
    assert set_up("--lean").stdout == ""


@pytest.mark.parametrize(
    "reason", [{"nvidia-smi": "3.15"}, {"environment": {"PIP_SETTINGS": "global.index-url='file:///wheels'"}}]
)
def test_with_a_gpu_or_an_index_of_ones_own_torch_comes_with_the_rest(set_up, reason):
    assert set_up("--lean", python3="3.15", **reason).stdout == "installing . on 3.15\n"


def test_without_pytorchs_index_it_goes_on(set_up):
    done = set_up("--lean", python3="3.15", environment={"INDEX_STATUS": "1"})
    assert (done.stdout.splitlines()[-1], "CUDA" in done.stderr) == ("installing . on 3.15", True)
