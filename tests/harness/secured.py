"""A broker that grants nothing by default, with SASL_SSL listeners and one for certificates.

Its plain listener stays, as a super user's, for tests to set things up and look at them.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from harness.topics import Cluster
from rig import downloads
from rig.kafka import Broker
from rig.ports import HOST, Ports

# On the listener `brief`.
SESSION_MS = 5000
# With what SCRAM's own syntax and SASLprep would trip over.
PASSWORD = "pa=ss,wo rd-\u00aa\u2168-7c1f"
PLAIN_PASSWORD = "plain-5d02-password"
USERS = ("headgate", "least", "app", "reader")

_MODULES = {
    "plain": "plain.PlainLoginModule required "
    + " ".join(f'user_{user}="{PLAIN_PASSWORD}"' for user in USERS),
    "scram-sha-256": "scram.ScramLoginModule required",
    "scram-sha-512": "scram.ScramLoginModule required",
    "oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
    'unsecuredLoginStringClaim_sub="broker"',
}


class Authority:
    """A private CA, whose certificates are files."""

    def __init__(self, home: Path) -> None:
        home.mkdir(parents=True)
        self.path = home / "ca.pem"
        self._ca = trustme.CA()
        self._ca.cert_pem.write_to_path(self.path)

    def issue(self, name: str, host: str = HOST) -> Path:
        """One file with the key and its certificate."""
        path = self.path.with_name(f"{name}.pem")
        leaf = self._ca.issue_cert(host, common_name=name)
        key = load_pem_private_key(leaf.private_key_pem.bytes(), None)
        # Java reads only PKCS #8.
        pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path.write_bytes(pkcs8 + leaf.cert_chain_pems[0].bytes())
        return path


def deliver(folder: Path, files: Mapping[str, str]) -> None:
    """Writes a volume as the kubelet does: links into a hidden folder, which is swapped whole."""
    version = folder / f"..{len(list(folder.glob('..*')))}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").rename(folder / "..data")


class SecuredCluster(Cluster):
    def __init__(self, home: Path) -> None:
        self.authority = Authority(home / "authority")
        self._ports = Ports()
        self.sasl_ssl, self.brief, self.ssl = (f"{HOST}:{self._ports[it]}" for it in range(3))
        super().__init__(home)
        self._admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            cost = ScramCredentialInfo(mechanism, 4096)
            users = [UserScramCredentialUpsertion(it, cost, PASSWORD.encode()) for it in USERS]
            for done in self._admin.alter_user_scram_credentials(list(users)).values():
                done.result()

    def set_password(self, user: str, password: str) -> None:
        """For SCRAM-SHA-512."""
        cost = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(user, cost, password.encode())
        self._admin.alter_user_scram_credentials([change])[user].result()
        self._wait_for_metadata()

    def allow(
        self, user: str, kind: str, name: str, *operations: str, permission: str = "allow"
    ) -> None:
        """A name that ends in `*` is a prefix. Names are Kafka's, such as `TransactionalId`."""
        pattern = "prefixed" if name.endswith("*") else "literal"
        rules = [
            AclBinding(
                _snake(kind), name.rstrip("*"), pattern, f"User:{user}", "*", _snake(it), permission
            )
            for it in operations
        ]
        for done in self._admin.create_acls(rules).values():
            done.result()
        self._wait_for_metadata()

    def allow_as_documented(self, user: str, purpose: str, names: dict[str, str]) -> None:
        """Grants the manual's rows for one purpose, with `names` in place of the manual's."""
        manual = (downloads.CHECKOUT / "docs/tasks/security.md").read_text()
        rows = re.findall(rf"^\| {purpose} \| (\w+) `(.+)` \| (.+) \|$", manual, re.MULTILINE)
        assert rows
        for kind, name, operations in rows:
            self.allow(user, kind, names.get(name, name), *operations.split(", "))

    def close(self) -> None:
        super().close()
        self._ports.release()

    def _settings_of(self, broker: Broker) -> dict[str, object]:
        settings = super()._settings_of(broker)
        added = f"USERS://{self.sasl_ssl},BRIEF://{self.brief},CERTS://{self.ssl}"
        for key in ("listeners", "advertised.listeners"):
            settings[key] = f"{settings[key]},{added}"
        for listener in ("listener.name.users", "listener.name.brief"):
            settings[f"{listener}.sasl.enabled.mechanisms"] = ",".join(_MODULES).upper()
            for mechanism, module in _MODULES.items():
                jaas = f"org.apache.kafka.common.security.{module};"
                settings[f"{listener}.{mechanism}.sasl.jaas.config"] = jaas
        return settings | {
            "listener.security.protocol.map": "DIRECT:PLAINTEXT,RELAYED:PLAINTEXT,"
            "SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_SSL,BRIEF:SASL_SSL,CERTS:SSL",
            "listener.name.brief.connections.max.reauth.ms": SESSION_MS,
            "listener.name.certs.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.authority.issue("broker"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.path,
            "allow.everyone.if.no.acl.found": "false",
            "super.users": "User:ANONYMOUS",
        }


def _snake(name: str) -> str:
    return re.sub("(?<=.)([A-Z])", r"_\1", name)
