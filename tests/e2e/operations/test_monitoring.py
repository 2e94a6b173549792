"""The alerts under promtool, and the alerts and the dashboard on Prometheus with a real sidecar."""

import json
import re
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest
import yaml

from harness import captures, wire
from harness.events import MIB, bad, good, with_dropped_column
from harness.verifications import result
from rig.downloads import CHECKOUT
from rig.ports import HOST, Ports, accepts
from rig.process import PATIENCE_S, Process, wait_for
from rig.services import running

HOME = CHECKOUT / "deploy/monitoring"
RULES = [
    rule
    for group in yaml.safe_load((HOME / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]


@pytest.mark.parametrize(
    "check", ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts.test.yml"]
)
def test_promtool_agrees(check):
    subprocess.run(["promtool", *check.split()], cwd=HOME, check=True)


def test_every_alert_has_a_scenario_and_a_line_in_the_manual():
    severities = {rule["alert"]: rule["labels"]["severity"] for rule in RULES}
    fired = re.findall(r'alertname="(\w+)"', (HOME / "alerts.test.yml").read_text())
    assert set(fired) == set(severities)
    page = (CHECKOUT / "docs/tasks/monitoring.md").read_text()
    assert dict(re.findall(r"(?m)^\| `(\w+)` \| (\w+) \|", page)) == severities


@pytest.fixture
def troubled(kafka, postgres, new_shop, new_gate, registry, name, raw, tmp_path):
    """A sidecar that has met one of everything that it counts."""

    def fetch(topic, offset):
        with wire.Connection(gate.bootstrap) as seed, wire.Connection(seed.brokers()[1]) as broker:
            request = wire.fetch_request(seed.metadata(topic).topics[0].topic_id, offset=offset)
            broker.call("fetch", 16, **request)

    new_shop("watched").sql.execute("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')")
    gate = new_gate(kafka, start=False, postgres=postgres.url("postgres"), store=tmp_path)
    gate.flags["destinations"] = tmp_path / "destinations.toml"
    gate.flags["destinations"].write_text(f'[lost]\nformat = "slack"\nurl = "{gate.admin_url}/no"')
    kinds = ("held", "adapting", "blocked", "cut")
    topics = {kind: kafka.create_topic(f"{name}-{kind}") for kind in kinds}
    gate.write_policy("held", {"topics": [topics["held"]], "notify": "lost"})
    gate.write_policy("adapting", {"topics": [topics["adapting"]], "mode": "adapt"})
    gate.write_policy("blocked", {"topics": [topics["blocked"]], "mode": "block"})
    gate.start()

    [capture] = captures.with_verdicts("shop.schemas.jsonl")
    events = capture.events(registry)
    for source in ("__debezium-heartbeat.shop", "shop.public.orders"):
        now = int(time.time() * 1000)
        sent = [replace(record, timestamp=now) for topic, record in events if topic == source]
        raw(gate, kafka.create_topic(f"{source}-{name}")).produce(sent)
    for kind in ("held", "adapting"):
        raw(gate, topics[kind]).produce([good(1), with_dropped_column(2)])
    blocked = raw(gate, topics["blocked"])
    assert blocked.attempt(blocked.batch([bad(1)]), timeout_s=2).error_code

    runs = [result("a", "equal"), result("b", "different", extra=1), result("c", "incomplete")]
    raw(kafka, gate.state_topic).produce(runs)

    raw(gate, topics["cut"]).produce([good(1, 2 * MIB), good(2, 2 * MIB)])
    damaged, whole = kafka.records(topics["cut"])
    kafka.expire(topics["cut"], before=1)
    fetch(topics["cut"], damaged.offset)
    fetch(topics["cut"], whole.offset)
    # A sidecar with no store cannot follow a claim check, so its consumer waits.
    claimed = kafka.create_topic(f"{name}-claimed", cleanup_policy="compact")
    raw(gate, claimed).produce([good(1, 2 * MIB)])
    first, gate = gate, new_gate(kafka)
    fetch(claimed, 0)
    return first, gate, topics["held"]


@pytest.fixture
def prometheus(troubled, tmp_path):
    """Prometheus on the shipped configuration, made quicker. Gives the `data` of an API call."""
    config = yaml.safe_load((HOME / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(HOME / file) for file in config["rule_files"]]
    targets = [gate.flags["admin"] for gate in troubled[:2]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    with ExitStack() as stack:
        ports = Ports()
        stack.callback(ports.release)
        command = [
            "prometheus",
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/tsdb",
            f"--web.listen-address={HOST}:{ports[0]}",
        ]
        server = stack.enter_context(running(Process(command, tmp_path / "prometheus.log")))
        url = f"http://{HOST}:{ports[0]}"
        api = stack.enter_context(httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False))
        server.wait_for("it is ready", lambda: accepts(ports[0]) and api.get("/-/ready").is_success)

        def ask(path, **parameters):
            answer = api.get(f"/api/v1/{path}", params=parameters)
            assert answer.is_success, f"{parameters}: {answer.text}"
            return answer.json()["data"]

        yield ask


def test_every_query_finds_data_on_a_running_sidecar(troubled, prometheus):
    def series(query):
        return prometheus("query", query=query)["result"]

    dashboard = json.loads((HOME / "dashboard.json").read_text())
    values = {"$__rate_interval": "5m", "$__range": "3h"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            asked = f"label/{label}/values", {"match[]": metric}
            wait_for(variable["query"], lambda it=asked: prometheus(it[0], **it[1]))
            values[f"${variable['name']}"] = variable["allValue"]

    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert len(targets) >= 20
    for target in targets:
        query = re.sub(r"\$\w+", lambda it: values[it[0]], target["expr"])
        found = wait_for(query, lambda query=query: series(query))
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert all(legend <= it["metric"].keys() for it in found), query

    # A misspelt name or label would keep an alert quiet for ever.
    for rule in RULES:
        for selector in re.findall(r"\b(?:headgate_\w+|up)(?:{.*?})?", rule["expr"]):
            wait_for(selector, lambda selector=selector: series(selector))

    def firing():
        alerts = series('ALERTS{alertstate="firing"}')
        return {(it["metric"]["alertname"], it["metric"].get("topic")) for it in alerts}

    wait_for("an alert", lambda: ("HeadgateDeadLetters", troubled[2]) in firing())
    of_verify = {("HeadgateTopicDiffers", "b"), ("HeadgateVerifyIncomplete", "c")}
    of_verify |= {("HeadgateNotProvedEqual", topic) for topic in "bc"}
    wait_for("verify's alerts", lambda: {it for it in firing() if it[1] in set("abc")} == of_verify)
    loaded = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    assert len(loaded) == len(RULES)
    assert [rule["lastError"] for rule in loaded if rule["health"] == "err"] == []
