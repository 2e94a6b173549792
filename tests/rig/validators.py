"""Outside programs that read the files in deploy/, installed under `RIG_DIR` on first use."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from rig import downloads

_COMPOSE_VERSION = "5.5.1"


@functools.cache
def from_pypi(program: str) -> Path:
    """One of the programs of validators.txt."""
    wanted = downloads.TESTS / "rig/validators.txt"
    home = downloads.RIG_DIR / "validators"
    installed = home / wanted.name
    with FileLock(downloads.RIG_DIR / "validators.lock"):
        if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            subprocess.run([home / "bin/pip", "install", "--quiet", "-r", wanted], check=True)
            shutil.copy(wanted, installed)
    return home / "bin" / program


@functools.cache
def compose() -> Path | None:
    """Docker Compose from conda-forge, if micromamba is there to install it."""
    return downloads.from_conda_forge(f"docker-compose={_COMPOSE_VERSION}", "docker-compose")
