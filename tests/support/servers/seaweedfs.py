"""SeaweedFS, a real S3 server, from conda-forge."""

import json
import secrets
import socket
from pathlib import Path
from typing import Any

from headrace.testing.servers.cache import cached, require, run_fetcher
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, Server, free_port, fresh_name

VERSION = "4.18"
_REGION = "us-east-1"


class SeaweedFS(Server):
    """An S3 endpoint with one user, who may do everything."""

    access_key = "headrace"
    secret_key = ""

    @property
    def environment(self) -> dict[str, str]:
        """The AWS settings that lead a client here, and to no other address."""
        return {
            "AWS_ENDPOINT_URL_S3": f"http://{self.address}",
            "AWS_REGION": _REGION,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_SESSION_TOKEN": "",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def filesystem(self) -> Any:
        """A `pyarrow.fs.S3FileSystem` for it."""
        from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

        return S3FileSystem(
            access_key=self.access_key,
            secret_key=self.secret_key,
            region=_REGION,
            scheme="http",
            endpoint_override=self.address,
            allow_bucket_creation=True,
            request_timeout=30,
            retry_strategy=AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def create_bucket(self) -> str:
        name = fresh_name("bucket").replace("_", "-")
        self.filesystem().create_dir(name)
        return name

    def _launch(self) -> Launch:
        program = cached(f"seaweedfs-{VERSION}", _fetch) / "env" / "bin" / "weed"
        self.secret_key = secrets.token_hex(12)
        user = {
            "name": self.access_key,
            "credentials": [{"accessKey": self.access_key, "secretKey": self.secret_key}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        settings: dict[str, object] = {
            "dir": ".",
            "ip": HOST,
            "ip.bind": HOST,
            **{f"{part}.port": free_port() for part in ("master", "volume", "filer")},
            **{f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")},
            "master.telemetry": "false",
            "master.peers": "none",  # No election to wait for.
            "master.volumeSizeLimitMB": 256,
            "volume.max": 1000,  # Each bucket takes several.
            "volume.minFreeSpace": "100MiB",
            "volume.preStopSeconds": 0,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
        }
        return Launch(
            files={"s3.json": json.dumps({"identities": [user]})},
            command=[str(program), "server", *(f"-{key}={value}" for key, value in settings.items())],
        )

    def _probe(self) -> None:
        socket.create_connection((HOST, self.port), timeout=1).close()
        # The port opens before there is a volume to write to.
        filesystem = self.filesystem()
        filesystem.create_dir("probe")
        with filesystem.open_output_stream("probe/probe") as stream:
            stream.write(b"probe")


def _fetch(directory: Path) -> None:
    micromamba = require("micromamba", install="micromamba, which fetches SeaweedFS from conda-forge")
    channel = ["--override-channels", "--channel", "conda-forge"]
    run_fetcher(
        [micromamba, "create", "--yes", "--prefix", directory / "env", *channel, f"seaweedfs={VERSION}"],
        cwd=directory,
    )
