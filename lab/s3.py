"""A real S3 server: SeaweedFS, on loopback."""

import json
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from lab.processes import free_port, wait_for
from lab.programs import s3_program
from lab.servers import Missing

BUCKET, ACCESS_KEY, SECRET_KEY = "backups", "lab", "lab-secret"


class S3:
    """`client` is a boto3 client, and `url()` an entry for KEYWATCH_RDB_SOURCES."""

    def __init__(self) -> None:
        program = s3_program()
        if not program:
            raise Missing("SeaweedFS is not installed")
        self.folder = Path(tempfile.mkdtemp(prefix="keywatch-s3-"))
        identity = {"name": "lab", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [{**identity, "actions": ["Admin"]}]}))
        ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
        self.endpoint = f"http://127.0.0.1:{ports['s3']}"
        command = [program, "server", "-s3", f"-dir={self.folder}", f"-s3.config={self.folder / 's3.json'}"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-master.raftHashicorp", "-volume.minFreeSpace=0"]
        command += [
            "-s3.port.iceberg=0",
            *(f"-{part}.localSocket={self.folder / part}.sock" for part in ("filer", "s3")),
        ]
        command += [f"-{part}.port={port}" for part, port in ports.items()]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env={}, stdout=log, stderr=log)
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
        self.client = session.client("s3", endpoint_url=self.endpoint, config=config)
        try:
            wait_for(self._has_bucket, 90, "the S3 server", every=0.2)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, prefix: str = "", secret: str = SECRET_KEY) -> str:
        return f"s3://{ACCESS_KEY}:{secret}@{BUCKET}/{prefix}?endpoint_url={self.endpoint}&region_name=us-east-1"

    def put(self, name: str, data: bytes) -> None:
        self.client.put_object(Bucket=BUCKET, Key=name, Body=data)

    def _has_bucket(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text()[-2000:])
        with suppress(BotoCoreError, ClientError):
            return bool(self.client.create_bucket(Bucket=BUCKET))
        return False
