"""A SeaweedFS server that speaks S3, with one bucket, its owner, and an account of few rights."""

import json
import shutil
from pathlib import Path

import httpx

from rig import downloads
from rig.ports import HOST, Ports
from rig.process import Process

BUCKET = "events"
_VERSION = "4.18"
_KEY, _SECRET = "rig-key", "rig-secret"
# This account may get and put objects, and list nothing.
WRITER_KEY, WRITER_SECRET = "writer-key", "writer-secret"


def program() -> Path | None:
    """`weed` from the PATH, or else from conda-forge if micromamba is there to install it."""
    if found := shutil.which("weed"):
        return Path(found)
    return downloads.from_conda_forge(f"seaweedfs={_VERSION}", "weed")


class S3:
    def __init__(self, home: Path, weed: Path) -> None:
        self._ports = Ports()
        services = ("master", "volume", "filer", "s3")
        port = {service: self._ports[2 * index] for index, service in enumerate(services)}
        self._filer = httpx.Client(base_url=f"http://{HOST}:{port['filer']}", trust_env=False)
        # With both keys set, a client never looks for credentials anywhere else.
        self.environment = {
            "AWS_ENDPOINT": f"http://{HOST}:{port['s3']}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
        }
        account = {
            "name": "rig",
            "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}],
            "actions": ["Admin"],
        }
        writer = {
            "name": "writer",
            "credentials": [{"accessKey": WRITER_KEY, "secretKey": WRITER_SECRET}],
            "actions": ["Read", "Write"],
        }
        (home / "s3.json").write_text(json.dumps({"identities": [account, writer]}))
        flags = {
            "dir": home,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "s3": "true",
            "s3.config": home / "s3.json",
            "s3.port.iceberg": 0,
            **{f"{service}.port": number for service, number in port.items()},
            **{f"{service}.port.grpc": number + 1 for service, number in port.items()},
        }
        command = [str(weed), "server", *(f"-{name}={value}" for name, value in flags.items())]
        self.process = Process(command, home / "weed.log", cwd=home)
        try:
            self.process.wait_for("S3 answers", self._has_bucket)
        except BaseException:
            self.close()
            raise

    def names(self, folder: str) -> set[str]:
        """The objects in a folder of the bucket."""
        listing = self._filer.get(
            f"/buckets/{BUCKET}/{folder}/", headers={"Accept": "application/json"}
        )
        entries = listing.json()["Entries"] if listing.is_success else None
        return {Path(entry["FullPath"]).name for entry in entries or ()}

    def close(self) -> None:
        self.process.kill()
        self._filer.close()
        self._ports.release()

    def _has_bucket(self) -> bool:
        try:
            httpx.get(self.environment["AWS_ENDPOINT"], trust_env=False)
            return self._filer.put(f"/buckets/{BUCKET}/ready", content=b"ready").is_success
        except httpx.TransportError:
            return False
