"""Pins the binary that `HEADGATE_BIN` names, in a new folder. README.md has the steps."""

import argparse
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from harness.topics import Cluster
from release import fixtures, offers, steps
from release.folder import HOME, Release
from release.recorder import Recorder
from release.scenario import files, reading, writing
from rig.postgres import Postgres


def record(release: Release, kafka: Cluster, postgres: Postgres, home: Path) -> None:
    for name, text in files.FILES.items():
        (release.path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (release.path / "files" / name).write_text(text)
    release.write("topics", files.TOPICS)

    with steps.runner(release, "writing", kafka, postgres, home / "writing") as runner:
        written = Recorder(runner)
        for name, text in writing.record(written).items():
            (release.path / "files" / name).write_text(text)
        for topic in files.TOPICS:
            release.write(f"topics/{topic['name']}", fixtures.dump(kafka, topic))
        ids = [it | {"id": str(fixtures.topic_id(kafka, it["name"]))} for it in files.TOPICS]
        release.write("topics", ids)
        shutil.copytree(runner.home / "store", release.path / "store")
    release.write("writing", written.steps)

    # Times are given to the second, and those that were stored must be told from new ones.
    time.sleep(1)
    stored_text = "".join(file.read_text() for file in (release.path / "topics").iterdir())
    with steps.runner(release, "reading", kafka, postgres, home / "reading") as runner:
        read = Recorder(runner, stored_text)
        reading.record(read)
    release.write("reading", read.steps)

    if surprises := written.surprises + read.surprises:
        raise SystemExit(f"{surprises} answers were unexpected; delete {release.path}")
    offered = written.offers | read.offers | offers.without_a_broker(release)
    (release.path / "offers.txt").write_text("".join(f"{line}\n" for line in sorted(offered)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m release", description=__doc__)
    parser.add_argument("name", help="the release's commit or version")
    release = Release(HOME / parser.parse_args().name)
    if release.path.exists():
        parser.error(f"{release.path} exists, and a pinned release is never recorded again")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka = stack.enter_context(closing(Cluster(home / "kafka")))
        postgres = stack.enter_context(closing(Postgres(home / "postgres")))
        record(release, kafka, postgres, home)


if __name__ == "__main__":
    main()
