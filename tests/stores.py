"""A real PostgreSQL and a real S3 server on loopback, for `--cluster`."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg

from benchmarks.server import free_port, wait_for


class Postgres:
    def __init__(self, primary=None):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self.password = primary.password if primary else secrets.token_hex(8)
        self.url = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}"
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        (self.folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self.folder, self._user)
        if primary:
            self._run("pg_basebackup", "-d", primary.url, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "-U", "postgres", "-E", "UTF8", "--auth=scram-sha-256", "--pwfile=password", "-N")
        self.start()

    def _run(self, *command):
        subprocess.run([*command, "-D", "data"], cwd=self.folder, user=self._user, check=True, capture_output=True)

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)

    def _execute(self, statement):
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self._execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def new_standby(self):
        return Postgres(primary=self)

    def promote(self):
        self._run("pg_ctl", "promote")

    def set_read_only(self):
        """Open connections stay open, as on a primary that is fenced off."""
        self._execute("ALTER SYSTEM SET default_transaction_read_only = on")
        self._run("pg_ctl", "reload")
        wait_for(lambda: self._execute("SHOW transaction_read_only") == "on")


class S3:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp())
        self._ports = {
            f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
        }
        credentials = {"accessKey": "tests", "secretKey": self.environment["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "tests", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = ["weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-s3.port.iceberg=0", "-s3.config=s3.json", "-master.volumeSizeLimitMB=256", "-volume.max=40"]
        command += ["-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in self._ports.items())]
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_for(self._make_bucket)

    def _make_bucket(self):
        with suppress(httpx.TransportError), httpx.Client(trust_env=False) as http:
            http.get(self.environment["AWS_ENDPOINT_URL"])
            return http.post(f"http://127.0.0.1:{self._ports['filer.port']}/buckets/tests/").status_code < 500

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def new_prefix(self):
        return f"s3://tests/{secrets.token_hex(4)}"
