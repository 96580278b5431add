import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pictures import drawing


def test_the_readmes_curl_examples_work(server, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", Path(__file__).parents[1].joinpath("README.md").read_text(), re.DOTALL)
    script = "".join(block for block in blocks if "curl" in block)
    script = script.replace(":8000", f":{server.port}").replace(".venv/bin/nightschool", f"{sys.executable} -m app")
    script = script.replace("curl ", "curl --silent --fail --noproxy '*' --write-out '\\n' ")
    for name, shape in {"apple1": "ring", "apple2": "ring", "pear1": "box", "pear2": "box"}.items():
        drawing(shape, name).save(tmp_path / f"{name}.jpg")
    drawing("box", "pear1").save(tmp_path / "new.jpg", quality=50)
    env = os.environ | server.environment
    replies = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, check=True).stdout
    _, _, answer, night, nights, version = map(json.loads, replies.splitlines())
    assert answer["predictions"][0]["label"] == "pear"
    assert (nights["items"][0]["id"], version["number"]) == (night["id"], 0)


def test_the_readmes_commands_work(server, tmp_path):
    """The demo has a test of its own."""
    blocks = re.findall(r"```sh\n(.*?)```", Path(__file__).parents[1].joinpath("README.md").read_text(), re.DOTALL)
    lines = [
        line for block in blocks for line in block.splitlines() if re.match(r".venv/bin/nightschool (?!demo)", line)
    ]
    for label, shape in {"apple": "ring", "pear": "box"}.items():
        (tmp_path / "photos" / label).mkdir(parents=True)
        drawing(shape, "command").save(tmp_path / "photos" / label / "one.jpg")
    drawing("box", "command").save(tmp_path / "new.jpg", quality=50)
    script = "\n".join(lines).replace(".venv/bin/nightschool", f"{sys.executable} -m app")
    env = os.environ | server.environment | {"NIGHTSCHOOL_URL": str(server.http.base_url)}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, check=True, text=True)
    assert re.search(r"new.jpg +pear", done.stdout)


@pytest.mark.parametrize("page", ["README.md", "docs/client.md"])
def test_the_python_examples_work(server, page, tmp_path, monkeypatch, capsys):
    for label, shape in {"apple": "ring", "pear": "box"}.items():
        (tmp_path / "photos" / label).mkdir(parents=True)
        for name in (f"{label}1.jpg", f"{label}2.jpg", f"photos/{label}/1.jpg"):
            drawing(shape, name).save(tmp_path / name)
    drawing("box", "pear1.jpg").save(tmp_path / "new.jpg", quality=50)
    program = re.search(r"```python\n(.*?)```", Path(__file__).parents[1].joinpath(page).read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NIGHTSCHOOL_URL", str(server.http.base_url))
    monkeypatch.setenv("NIGHTSCHOOL_KEY", server.environment["NIGHTSCHOOL_ADMIN_KEY"])
    exec(program.replace('"fruit"', repr(server.create().name)), {})
    assert capsys.readouterr().out.startswith("pear 0." if page == "README.md" else "skipped")
