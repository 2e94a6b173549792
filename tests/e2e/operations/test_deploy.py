"""The Dockerfile and the manifests: read by their validators, and carried out with no engine."""

import json
import os
import re
import signal
import subprocess
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml
from playwright.sync_api import expect

from harness import manual, wire
from harness.browser import open_page
from harness.events import bad, good
from harness.secured import deliver
from rig import image, network, services, validators
from rig.downloads import CHECKOUT
from rig.headgate import BINARY
from rig.process import PATIENCE_S, wait_for

DEPLOY = CHECKOUT / "deploy"
TOKEN = "a-token-for-this-test"
ORDERS = "shop.public.orders"
CONFINED = {"user": "65532:65532", "capabilities": 0, "read-only": True}
BUILDS = bool(os.environ.get("HEADGATE_BUILD_IMAGE"))

pytestmark = [pytest.mark.timeout(3600)] if BUILDS else []
needs_root = pytest.mark.skipif(not network.IS_POSSIBLE, reason="namespaces need Linux and root")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


def get(url, **options):
    try:
        return httpx.get(url, trust_env=False, timeout=PATIENCE_S, **options)
    except httpx.TransportError:
        return httpx.Response(503)


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return image.build(tmp_path_factory.mktemp("image") / "build") if BUILDS else BINARY


@pytest.fixture(scope="module")
def compose_config():
    program = validators.compose() or pytest.skip("needs micromamba, to install Docker Compose")
    command = [program, "--file", DEPLOY / "compose.yaml", "--env-file", os.devnull, "config"]
    return lambda **variables: run(*command, "--format=json", env=variables)


@pytest.fixture(scope="module")
def compose(compose_config):
    """The services, as Compose itself reads them."""
    answer = compose_config(HEADGATE_ADMIN_TOKEN=TOKEN)
    assert (answer.returncode, answer.stderr) == (0, "")
    return json.loads(answer.stdout)["services"]


def manifest(kind, files=("kubernetes.yaml", "verify.yaml")):
    texts = [(DEPLOY / file).read_text() for file in files]
    [found] = [it for text in texts for it in yaml.safe_load_all(text) if it["kind"] == kind]
    return found


def variables(container):
    return {it["name"]: it["value"] for it in container["env"] if "value" in it}


def secrets():
    """Each Secret that the manual creates, with its one key and value."""
    typed = [command.words for command in manual.commands(CHECKOUT / "docs/tasks/deploy.md")]
    created = [words[-2:] for words in typed if words[:3] == ["kubectl", "create", "secret"]]
    return {name: dict([literal.split("=", 2)[1:]]) for name, literal in created}


def readme_settings():
    """The README's connector settings, less those for converters that Debezium's image lacks."""
    [block] = manual.blocks(CHECKOUT / "README.md", "properties")
    pairs = re.findall(r"(?m)^([\w.]+)=(.*)", block)
    return {key: value for key, value in pairs if ".converter." not in key}


def connector():
    return json.loads((DEPLOY / "connector.json").read_text())


def binds(service):
    return {it["target"]: Path(it["source"]) for it in service["volumes"] if it["type"] == "bind"}


def start_backends(stack, home, net, compose):
    """Starts the Compose file's Kafka and PostgreSQL, and returns a connection to the latter."""
    stack.enter_context(services.kafka(home / "kafka", net, compose["kafka"]["environment"]))
    postgres = compose["postgres"]
    [(target, script)] = binds(postgres).items()
    assert target.startswith("/docker-entrypoint-initdb.d/")
    stated = postgres["environment"], postgres["command"], script
    return stack.enter_context(services.postgres(home / "postgres", *stated))


def register(net, compose, file):
    [target] = binds(compose["register"])
    words = compose["register"]["entrypoint"] + compose["register"]["command"]
    command = net.with_hosts([word.replace(target, str(file)) for word in words])
    subprocess.run(command, check=True, env={"PATH": os.environ["PATH"]})


def counted(admin, verdict):
    """How many of the table's records the sidecar has given this verdict."""
    line = rf'headgate_records_total{{topic="{ORDERS}",verdict="{verdict}".* (\d+)'
    return sum(map(int, re.findall(line, get(f"{admin}/metrics").text)))


def test_hadolint_finds_nothing():
    answer = run(validators.from_pypi("hadolint"), "-t", "style", CHECKOUT / "Dockerfile")
    assert answer.returncode == 0, answer.stdout + answer.stderr


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(tmp_path, version):
    validate = [validators.from_pypi("kubernetes-validate"), "--strict", "-k", version]
    files = ("kubernetes.yaml", "standalone.yaml", "verify.yaml", "erase.yaml")
    answer = run(*validate, *(DEPLOY / file for file in files))
    assert (answer.returncode, answer.stdout.count("passed for")) == (0, 8), answer.stdout
    misspelt = tmp_path / "misspelt.yaml"
    misspelt.write_text((DEPLOY / "kubernetes.yaml").read_text().replace("startupProbe", "probe"))
    assert run(*validate, misspelt).returncode != 0


def test_the_build_stage_has_the_toolchain_and_the_files_that_cargo_needs(tmp_path):
    image.copy_context(context := tmp_path / "context")
    cargo = tomllib.loads((context / "Cargo.toml").read_text())
    first, last = image.stages()
    assert first.base == f"rust:{cargo['package']['rust-version']}-trixie"
    assert "debian13" in last.base, "the binary needs the glibc that it was linked with"
    needed = ["Cargo.lock", "src/main.rs", *cargo.get("workspace", {}).get("members", ())]
    needed += [path.name for path in CHECKOUT.glob("build.rs")]
    for kind, folder in {"bench": "benches", "test": "tests", "example": "examples"}.items():
        needed += [target.get("path", folder) for target in cargo.get(kind, ())]
    assert [path for path in needed if not (context / path).exists()] == []


def test_the_binary_needs_no_library_that_the_image_lacks(binary):
    built_in = set() if BUILDS else {path.name for path in image.built_in_libraries(binary)}
    assert image.missing_libraries(binary) - built_in == set()
    assert "libz.so.1" in image.missing_libraries(Path("/usr/bin/curl"))


def test_compose_asks_for_a_token_and_publishes_on_loopback_only(compose_config, compose):
    refusal = compose_config()
    assert refusal.returncode != 0
    assert "deploy/.env" in refusal.stderr
    ports = [port for service in compose.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_examples_have_the_readmes_settings_and_the_rigs_versions(compose):
    expected = readme_settings() | {"producer.override.bootstrap.servers": "headgate:9192"}
    assert expected.items() <= connector().items()
    for service, pom in {"kafka": "kafka.xml", "connect": "debezium.xml"}.items():
        version = compose[service]["image"].rpartition(":")[2]
        assert f">{version}<" in (CHECKOUT / "tests/rig/maven" / pom).read_text()
    [worker] = manifest("Deployment")["spec"]["template"]["spec"]["containers"]
    assert worker["image"] == compose["connect"]["image"]


@needs_root
def test_the_image_runs_the_demo(tmp_path, binary):
    net = network.Network(tmp_path, {})
    with (
        net.entered(),
        services.running(image.Container(tmp_path, net, binary, {}, {}).start(["demo"])) as demo,
    ):
        assert demo.wait() == 0, demo.log.read_text()
    assert "every event is in its topic" in demo.log.read_text()


@needs_root
def test_the_compose_pipeline_holds_and_repairs_a_table(tmp_path, binary, compose):
    net = network.Network(tmp_path, {name: f"127.0.1.{n}" for n, name in enumerate(compose, 1)})
    stated = compose["headgate"]
    assert (stated["read_only"], stated["cap_drop"]) == (True, ["ALL"])
    container = image.Container(
        tmp_path, net, binary, stated["environment"], binds(stated), stated.get("user")
    )
    admin = f"http://{net.addresses['headgate']}:{stated['ports'][0]['target']}"
    with net.entered(), ExitStack() as stack:
        sidecar = stack.enter_context(services.running(container.start(stated.get("command"))))
        sidecar.wait_for("the admin answers", lambda: get(f"{admin}/healthz").is_success)
        assert image.confinement(sidecar) == CONFINED
        assert container.check_health() == 1
        sql = start_backends(stack, tmp_path, net, compose)
        assert run(*compose["postgres"]["healthcheck"]["test"][1:]).returncode == 0
        sidecar.wait_for("the health check passes", lambda: container.check_health() == 0)
        worker = compose["connect"]["environment"]
        stack.enter_context(services.connect(tmp_path / "connect", net, worker))
        register(net, compose, *binds(compose["register"]).values())
        wait_for("the snapshot", lambda: counted(admin, "forwarded") == 2)

        assert get(f"{admin}/v1/status").status_code == 401
        assert get(f"{admin}/v1/status", headers={"Authorization": f"Bearer {TOKEN}"}).is_success
        with wire.Connection(f"{net.addresses['headgate']}:9192") as client:
            assert client.brokers() == {1: "headgate:9193"}

        typed = [command.words for command in manual.commands(CHECKOUT / "docs/tasks/deploy.md")]
        psql, *repair = [words[4:] for words in typed if words[:3] == ["docker", "compose", "exec"]]
        sql.execute(psql[-1])
        wait_for("the dead letter", lambda: counted(admin, "dead-lettered") == 1)
        answers = [container.execute(command) for command in repair]
        assert [it.returncode for it in answers] == [0] * 3, answers
        assert "`note`" in answers[0].stdout
        events = [json.loads(line)["value"] for line in answers[-1].stdout.splitlines()]
        assert [it["after"]["item"] for it in events] == ["kettle", "teapot", "cup"]
        assert sidecar.stop(signal.SIGTERM) == 0
    lines = [json.loads(line) for line in sidecar.log.read_text().splitlines()]
    assert {"ready", "stopped"} <= {line["message"] for line in lines}


def container_of(pod, stated, policies, home, net, binary):
    """headgate's container, with `TOKEN` in each Secret that the manual creates."""
    sources = {name: dict.fromkeys(keys, TOKEN) for name, keys in secrets().items()}
    sources[policies["metadata"]["name"]] = policies["data"]
    for volume in pod["volumes"]:
        name = volume["secret"]["secretName"] if "secret" in volume else volume["configMap"]["name"]
        deliver(home / volume["name"], sources[name])
    mounts = {it["mountPath"]: home / it["name"] for it in stated["volumeMounts"]}
    user = "{runAsUser}:{runAsGroup}".format(**stated["securityContext"])
    return image.Container(home, net, binary, variables(stated), mounts, user)


def cron_job(home, net, binary, file):
    """A CronJob's container, and its command line."""
    pod = manifest("CronJob", [file])["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [stated] = pod["containers"]
    security, home = stated["securityContext"], home / stated["name"]
    assert security["readOnlyRootFilesystem"]
    for volume in pod.get("volumes", ()):
        if "secret" in volume:
            deliver(home / volume["name"], secrets()[volume["secret"]["secretName"]])
        else:
            assert "emptyDir" in volume
            (home / volume["name"]).mkdir(parents=True)
            (home / volume["name"]).chmod(0o777)
    mounted = stated.get("volumeMounts", ())
    mounts = {it["mountPath"]: home / it["name"] for it in mounted}
    writable = [it["mountPath"] for it in mounted if not it.get("readOnly")]
    assert writable == [path for name, path in variables(stated).items() if name == "TMPDIR"]
    user = f"{security['runAsUser']}:{security['runAsGroup']}"
    container = image.Container(home, net, binary, variables(stated), mounts, user, writable)
    return container, ["headgate", *stated["args"]]


def verified(admin):
    """The table's outcome, and when it was last proved equal."""
    page = get(f"{admin}/metrics").text
    outcome = re.findall(rf'headgate_verify_outcome{{topic="{ORDERS}",outcome="(\w+)"', page)
    return outcome + re.findall(rf'_equal_timestamp_seconds{{topic="{ORDERS}"}} (\S+)', page)


@needs_root
def test_the_pod_observes_and_then_enforces_while_the_cron_job_verifies(tmp_path, binary, compose):
    pod_ip, pod = "127.0.1.3", manifest("Deployment")["spec"]["template"]["spec"]
    hosts = {"kafka": "127.0.1.1", "postgres": "127.0.1.2", "connect": pod_ip}
    net = network.Network(tmp_path, hosts)
    [stated], [worker] = pod["initContainers"], pod["containers"]
    security, policies = stated["securityContext"], manifest("ConfigMap")
    assert (stated["restartPolicy"], security["readOnlyRootFilesystem"]) == ("Always", True)

    def probe(container, kind):
        asked = container[kind]["httpGet"]
        [port] = [it["containerPort"] for it in container["ports"] if it["name"] == asked["port"]]
        return get(f"http://{pod_ip}:{port}{asked['path']}").is_success

    typed = [command.words for command in manual.commands(CHECKOUT / "docs/tasks/deploy.md")]
    container = container_of(pod, stated, policies, tmp_path, net, binary)
    admin = f"http://{pod_ip}:9190"
    with net.entered(), ExitStack() as stack:
        sidecar = stack.enter_context(services.running(container.start(stated.get("args"))))
        sidecar.wait_for("it is live with no Kafka", lambda: probe(stated, "livenessProbe"))
        assert image.confinement(sidecar) == CONFINED
        assert not probe(stated, "startupProbe")
        sql = start_backends(stack, tmp_path, net, compose)
        sidecar.wait_for("it has started", lambda: probe(stated, "startupProbe"))
        with pytest.raises(ConnectionRefusedError):
            wire.Connection(f"{pod_ip}:9192")
        stack.enter_context(services.connect(tmp_path / "connect", net, variables(worker)))
        (file := tmp_path / "connector.json").write_text(
            json.dumps(connector() | readme_settings())
        )
        register(net, compose, file)
        assert probe(worker, "readinessProbe")
        wait_for("the snapshot", lambda: counted(admin, "forwarded") == 2)

        job, verify = cron_job(tmp_path, net, binary, "verify.yaml")
        assert (job.execute(verify).returncode, verified(admin)) == (2, []), "it has no user yet"
        sql.execute(*manual.blocks(CHECKOUT / "docs/tasks/deploy.md", "sql"))
        answer = job.execute(verify)
        assert answer.returncode == 0, answer.stdout + answer.stderr
        outcome, proved_at = wait_for("the result", lambda: verified(admin))
        assert (outcome, float(proved_at)) == ("equal", pytest.approx(time.time(), abs=60))

        sql.execute("ALTER TABLE orders DROP note; INSERT INTO orders (item) VALUES ('cup')")
        wait_for("an observed violation", lambda: counted(admin, "observed") == 1)
        enforcing = {k: v.replace("observe", "dead-letter") for k, v in policies["data"].items()}
        deliver(tmp_path / "policies", enforcing)
        wait_for("the new policy", lambda: "policies reloaded" in sidecar.log.read_text())
        sql.execute("INSERT INTO orders (item) VALUES ('saucer')")
        wait_for("a dead letter", lambda: counted(admin, "dead-lettered") == 1)
        [command] = [it[it.index("--") + 1 :] for it in typed if it[:2] == ["kubectl", "exec"]]
        assert "`note`" in container.execute(command).stdout

        answer = job.execute([*verify, "--settle=1s"])
        assert answer.returncode == 1, answer.stdout + answer.stderr
        wait_for("the difference", lambda: verified(admin) == ["different", proved_at])
        with open_page() as page:
            page.goto(f"{admin}/#/topics/{ORDERS}")
            page.get_by_label("Admin token").fill(TOKEN)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator(".verification")).to_contain_text("1 missing")
            expect(page.locator(".verification")).to_contain_text("Last proved equal on")

        discard = ["headgate", "dead-letters", "discard", "--all", "--why", "a test row"]
        assert container.execute(discard).returncode == 0
        job, erase = cron_job(tmp_path, net, binary, "erase.yaml")
        answer = job.execute(erase)
        assert "Erased 1 resolved dead letter." in answer.stdout, answer.stdout + answer.stderr
        assert sidecar.stop(signal.SIGTERM) == 0


@needs_root
def test_a_deployment_of_its_own_serves_clients_on_the_services_ports(tmp_path, binary, compose):
    policies, deployment, service = (
        manifest(kind, ["standalone.yaml"]) for kind in ("ConfigMap", "Deployment", "Service")
    )
    spec, name, pod_ip = deployment["spec"], service["metadata"]["name"], "127.0.1.3"
    assert (spec["replicas"], spec["strategy"]["type"]) == (1, "Recreate")
    assert service["spec"]["selector"] == spec["template"]["metadata"]["labels"]
    ports = {it["name"]: it["port"] for it in service["spec"]["ports"]}
    net, pod = network.Network(tmp_path, {"kafka": "127.0.1.1", name: pod_ip}), spec["template"]
    [stated] = pod["spec"]["containers"]
    assert stated["securityContext"]["readOnlyRootFilesystem"]
    assert stated["ports"] == [{"name": "headgate-admin", "containerPort": ports["admin"]}]
    container = container_of(pod["spec"], stated, policies, tmp_path, net, binary)
    admin, registry = (f"http://{pod_ip}:{ports[it]}" for it in ("admin", "registry"))
    with net.entered(), ExitStack() as stack:
        sidecar = stack.enter_context(services.running(container.start(stated.get("args"))))
        live, started = (stated[it]["httpGet"]["path"] for it in ("livenessProbe", "startupProbe"))
        sidecar.wait_for("it is live with no Kafka", lambda: get(admin + live).is_success)
        assert image.confinement(sidecar) == CONFINED
        assert not get(admin + started).is_success
        kafka = compose["kafka"]["environment"]
        stack.enter_context(services.kafka(tmp_path / "kafka", net, kafka))
        sidecar.wait_for("it has started", lambda: get(admin + started).is_success)

        with wire.Connection(f"{pod_ip}:{ports['bootstrap']}") as seed:
            assert seed.brokers() == {1: f"{name}:{ports['broker-1']}"}
            new = {"name": ORDERS, "num_partitions": 1, "replication_factor": 1}
            new |= {"assignments": [], "configs": []}
            assert seed.call("create_topics", 7, topics=[new]).topics[0].error_code == 0
            wait_for("the topic", lambda: seed.metadata(ORDERS).topics[0].partitions)
        with wire.Connection(f"{pod_ip}:{ports['broker-1']}") as leader:
            request = wire.produce_request({(ORDERS, 0): wire.batch([good(1), bad(2)])})

            def is_stored():
                [topic] = leader.call("produce", 11, **request).responses
                return topic.partition_responses[0].error_code == 0

            wait_for("an acknowledgement", is_stored)
        assert counted(admin, "observed") >= 1

        assert get(f"{admin}/v1/status").status_code == 401
        assert get(f"{registry}/subjects").status_code == 401
        assert get(f"{registry}/subjects", auth=("headgate", TOKEN)).json() == []
        deliver(tmp_path / "registry", {"password": "the-next-one"})
        rotated = ("headgate", "the-next-one")
        wait_for("the new password", lambda: get(f"{registry}/subjects", auth=rotated).is_success)
        assert sidecar.stop(signal.SIGTERM) == 0
