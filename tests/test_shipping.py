"""The wheel, and the containers' commands, outside the checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import sqlalchemy as sa

from benchmarks.server import Server
from tests.checks import PIXELS, QUICK, assert_known
from tests.pictures import shapes

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def compose(**environment):
    command = ["docker-compose", "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"]} | environment
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def install_wheel(folder):
    """Into an environment that borrows the dependencies, but cannot see the checkout."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *folder.glob("*.whl"))
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert (
        run(python, "-c", "import app, worker, migrations as m; print(app, worker, m)", cwd=folder).count(str(packages))
        == 3
    )
    return folder / "venv/bin"


def test_the_wheel_runs_composes_commands_shows_the_console_and_completes_a_night(cluster, tmp_path, monkeypatch):
    url = sa.make_url(os.environ["NIGHTSCHOOL_DATABASE_URL"])
    secrets = {"POSTGRES_PASSWORD": url.password, "NIGHTSCHOOL_ADMIN_KEY": "from-the-env-file"}
    for name, value in secrets.items():
        assert compose(**{name: value}).returncode, "there must be no default"
    services = json.loads(compose(**secrets).stdout)["services"]
    assert services["gpu-worker"]["command"] == services["worker"]["command"] == ["worker"]

    scripts = install_wheel(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("NIGHTSCHOOL_STORAGE_URL")  # the containers share a folder
    here = f"postgresql://{url.username}@{url.host}:{url.port}/{url.database}"
    server = Server(tmp_path, **PIXELS | services["api"]["environment"] | {"NIGHTSCHOOL_DATABASE_URL": here})
    server.command = [scripts / "nightschool"]
    [health_check] = re.findall(r"^HEALTHCHECK .*? CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    env = {"PATH": str(scripts), "NIGHTSCHOOL_PORT": str(server.port)}
    assert subprocess.run(health_check, shell=True, env=env, capture_output=True).returncode == 1
    with server.http:
        server.start(*services["api"]["command"][1:])
        worker = server.start_worker()
        try:
            run(health_check, shell=True, env=env)
            links = re.findall(r'(?:src|href)="(console/.*?)"', server.http.get("/").text)
            assert {server.http.get(link).status_code for link in links} == {200}
            classifier = server.create()
            ids = classifier.teach(shapes(8))
            assert classifier.night(**QUICK)["state"] == "promoted"
            assert_known(classifier, ids, shapes(8))
        finally:
            worker.terminate()
            server.kill()
        assert worker.wait(timeout=30) == 0
