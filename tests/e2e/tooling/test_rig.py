"""`tests/rig/run up` gives a person a working pipeline at the printed addresses, until `down`."""

import re
import subprocess

import httpx
import psycopg
import pytest

from harness import wire
from harness.shop import payload
from rig import mysql
from rig.downloads import TESTS
from rig.ports import accepts


@pytest.fixture
def rig(tmp_path):
    def run(*arguments):
        command = [TESTS / "rig/run", *arguments, "--dir", tmp_path]
        return subprocess.run(command, capture_output=True, text=True)

    yield run
    run("down")


def addresses(up):
    assert up.returncode == 0, up.stderr
    return dict(line.split(maxsplit=1) for line in up.stdout.splitlines())


def open_ports(up):
    return [port for port in re.findall(r"127\.0\.0\.1:(\d+)", up.stdout) if accepts(int(port))]


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_a_row_travels_the_whole_pipeline(rig, client):
    up = rig("up")
    at = addresses(up)
    topic = "shop.public.customers"
    assert topic in at["topics"]
    assert topic in httpx.get(f"{at['admin']}/metrics", trust_env=False).text
    client.join(at["headgate"], topic, "visitor")
    assert len(client.poll(2)) == 2
    with psycopg.connect(at["postgres"]) as database:
        database.execute("INSERT INTO customers (name) VALUES ('customer 3')")
    assert payload(client.poll(1)[0])["after"]["name"] == "customer 3"
    client.leave()

    assert len(open_ports(up)) == 5
    assert rig("down").returncode == 0
    assert open_ports(up) == []


def test_the_pipeline_can_start_from_mysql(rig):
    if not mysql.program():
        pytest.skip("needs micromamba, which installs MySQL")
    up = rig("up", "--database", "mysql")
    at = addresses(up)
    assert "shop.shop.customers" in at["topics"]
    assert "shop.shop.customers" in httpx.get(f"{at['admin']}/metrics", trust_env=False).text
    assert at["mysql"].startswith("mysql://")
    assert len(open_ports(up)) == 5
    assert rig("down").returncode == 0
    assert open_ports(up) == []


def test_kafka_alone_comes_up_once(rig):
    up = rig("up", "--kafka-only")
    at = addresses(up)
    assert at.keys() == {"kafka", "logs"}
    assert "already up" in rig("up", "--kafka-only").stderr
    with wire.Connection(at["kafka"]) as connection:
        assert connection.brokers() == {1: at["kafka"]}
    assert rig("down").returncode == 0
    assert open_ports(up) == []
