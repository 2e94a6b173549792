"""The Dockerfile, carried out with no container engine.

A container here is a read-only root folder with the files that the last stage copies, and this
machine's copies of what its base image is documented to hold. A default build of headgate also
gets the libraries that the Dockerfile would have built into it. Running one needs Linux and root.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rig.downloads import CHECKOUT
from rig.network import Network
from rig.process import PATIENCE_S, Process

# The libraries of each base image that a Rust program might link, less the loader.
_LIBRARIES = {
    "gcr.io/distroless/cc-debian13:nonroot": {"libc.so.6", "libm.so.6", "libgcc_s.so.1"},
}
# The libraries that each of these Cargo features builds into the binary.
_BUILT_IN = {
    "rdkafka/ssl-vendored": {"libssl.so.3", "libcrypto.so.3"},
    "rdkafka/libz-static": {"libz.so.1"},
}
_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_BASE_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "SSL_CERT_FILE": str(_CERTIFICATES)}


class Stage:
    def __init__(self, text: str) -> None:
        self.steps = [(line.split()[0], line.split(maxsplit=1)[1]) for line in text.splitlines()]
        self.base = self.one("FROM").split()[0]

    def each(self, instruction: str) -> list[str]:
        return [rest for name, rest in self.steps if name == instruction]

    def one(self, instruction: str) -> str:
        [rest] = self.each(instruction)
        return rest

    def command(self, instruction: str) -> list[str]:
        """An instruction's command, which must be in JSON form since the image has no shell."""
        text = self.one(instruction)
        return list(json.loads(text[text.index("[") :]))


def stages() -> list[Stage]:
    text = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", " ")
    text = re.sub(r"(?m)^(#.*)?\n", "", text)
    return [Stage(part) for part in re.split(r"(?m)^(?=FROM )", text)[1:]]


def copy_context(into: Path) -> None:
    """Copies what .dockerignore lets through. It must leave out `*`, and then name exceptions."""
    everything, *kept = re.findall(r"(?m)^[^#\n].*", (CHECKOUT / ".dockerignore").read_text())
    assert everything == "*"
    into.mkdir()
    for line in kept:
        assert re.fullmatch(r"![\w.]+", line), f"cannot follow `{line}`"
        if (source := CHECKOUT / line[1:]).exists():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, into / source.name)


def build(folder: Path) -> Path:
    """Runs the first stage with `folder` as its WORKDIR, and returns what the last one takes."""
    first, last = stages()
    for instruction, rest in first.steps[1:]:
        if (instruction, rest) == ("COPY", ". ."):
            copy_context(folder)
        elif instruction == "RUN":
            subprocess.run(["sh", "-c", rest], cwd=folder, check=True)
        else:
            assert instruction == "WORKDIR", f"cannot follow `{instruction} {rest}`"
    [taken] = [rest.split()[1] for rest in last.each("COPY") if rest.startswith("--from=")]
    return folder / Path(taken).relative_to(first.one("WORKDIR"))


def linked_libraries(binary: Path) -> tuple[Path, set[Path]]:
    """The binary's loader, and the libraries that it loads."""
    listing = subprocess.run(["ldd", binary], check=True, capture_output=True, text=True).stdout
    assert "not found" not in listing, listing
    [loader] = re.findall(r"(?m)^\s*(/\S+)", listing)
    return Path(loader), set(map(Path, re.findall(r"=> (/\S+)", listing)))


def built_in_libraries(binary: Path) -> set[Path]:
    """The binary's libraries that the Dockerfile would build in, and all that those load."""
    cargo = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())
    chosen = re.findall(r"--features[ =](\S+)", " ".join(stages()[0].each("RUN")))
    enabled = [it for name in chosen for it in cargo["features"][name]]
    names = {library for feature in enabled for library in _BUILT_IN.get(feature, ())}
    found = {path for path in linked_libraries(binary)[1] if path.name in names}
    return found.union(*(linked_libraries(path)[1] for path in found))


def missing_libraries(binary: Path) -> set[str]:
    return {path.name for path in linked_libraries(binary)[1]} - _LIBRARIES[stages()[-1].base]


class Container:
    """`volumes` maps a path inside to a file or folder outside. `user` is `UID:GID`.

    Only the volumes in `writable` can be written.
    """

    def __init__(
        self,
        home: Path,
        network: Network,
        binary: Path,
        environment: Mapping[str, str],
        volumes: Mapping[str, Path],
        user: str | None = None,
        writable: Sequence[str] = (),
    ) -> None:
        self._stage = stage = stages()[-1]
        self._home = home
        self._writable = writable
        self._user = user or stage.one("USER")
        assigned = [word.split("=", 1) for rest in stage.each("ENV") for word in shlex.split(rest)]
        self._environment = {**_BASE_ENVIRONMENT, **dict(assigned), **environment}
        loader, libraries = linked_libraries(binary)
        base = [loader, _CERTIFICATES, Path("/dev/null"), Path("/dev/urandom"), Path("/proc")]
        base += [path for path in libraries if path.name in _LIBRARIES[stage.base]]
        base += built_in_libraries(binary)
        self._mounts = {str(path): path for path in base} | {"/etc/hosts": network.hosts_file}
        for *flags, source, target in map(str.split, stage.each("COPY")):
            self._mounts[target] = binary if flags else CHECKOUT / source
        self._mounts |= volumes
        self._root = home / "root"
        for target, outside in self._mounts.items():
            point = self._root / target.lstrip("/")
            point.parent.mkdir(parents=True, exist_ok=True)
            point.mkdir() if outside.is_dir() else point.touch()

    def start(self, arguments: Sequence[str] | None = None) -> Process:
        command = [*self._stage.command("ENTRYPOINT"), *(arguments or self._stage.command("CMD"))]
        return Process(self._inside(command), self._home / "container.log", env=self._environment)

    def execute(self, command: Sequence[str]) -> "subprocess.CompletedProcess[Any]":
        return subprocess.run(
            self._inside(command),
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    def check_health(self) -> int:
        return self.execute(self._stage.command("HEALTHCHECK")).returncode

    def _inside(self, command: Sequence[str]) -> list[str]:
        root, (uid, gid) = str(self._root), self._user.split(":")
        script = []
        for at, path in {"": self._root, **self._mounts}.items():
            mode = "--read-write" if at in self._writable else "--read-only"
            script.append(shlex.join(["mount", "--bind", mode, str(path), root + at]))
        drop = ["setpriv", "--no-new-privs", "unshare", f"--root={root}"]
        drop += [f"--wd={self._stage.one('WORKDIR')}", f"--setgid={gid}", f"--setuid={uid}"]
        script.append("exec " + shlex.join([*drop, *command]))
        return ["unshare", "--mount", "sh", "-ec", "\n".join(script)]


def confinement(process: Process) -> dict[str, object]:
    """What the kernel says of a running container."""
    proc = Path(f"/proc/{process.pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    return {
        "user": f"{status['Uid'].split()[1]}:{status['Gid'].split()[1]}",
        "capabilities": int(status["CapEff"], 16),
        "read-only": bool(os.statvfs(proc / "root").f_flag & os.ST_RDONLY),
    }
