"""An OpenID Connect provider, and two brokers with listeners that take only tokens."""

import base64
import json
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote_plus

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from harness.secured import Authority
from harness.topics import Cluster
from rig import downloads
from rig.kafka import Broker
from rig.ports import HOST, Ports

AUDIENCE = "kafka"
ISSUER = "https://issuer.test"

Answer = tuple[int, object]


class JsonServer:
    """Answers each request on loopback with what `answer` makes of it and of its body."""

    def __init__(
        self,
        answer: Callable[[BaseHTTPRequestHandler, str], Answer],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._ports = Ports()
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self._ports[0]}"

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, document = answer(self, body.decode())
                text = json.dumps(document).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(text)))
                    self.end_headers()
                    self.wfile.write(text)

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, self._ports[0]), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._ports.release()


def serving(authority: Authority, asks_for_certificate: bool = False) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.path)
    context.load_cert_chain(authority.issue("server"))
    if asks_for_certificate:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class SigningKey:
    def __init__(self) -> None:
        self._key = rsa.generate_private_key(65537, 2048)

    def jwks(self) -> str:
        numbers = self._key.public_key().public_numbers()
        parts = {"n": _encoded(numbers.n.to_bytes(256)), "e": _encoded(numbers.e.to_bytes(3))}
        return json.dumps({"keys": [{"kty": "RSA", "kid": "only", "alg": "RS256", **parts}]})

    def token(self, subject: str, life_s: int = 3600) -> str:
        now = int(time.time())
        header = {"alg": "RS256", "kid": "only", "typ": "JWT"}
        claims = {"sub": subject, "iss": ISSUER, "aud": AUDIENCE}
        times = {"iat": min(now, now + life_s), "exp": now + life_s}
        signed = ".".join(_encoded(json.dumps(it).encode()) for it in (header, claims | times))
        return f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), SHA256()))}"


class Provider(JsonServer):
    """Gives a client with the right secret a token, under the client's id."""

    def __init__(self, key: SigningKey, secret: str, tls: ssl.SSLContext | None = None) -> None:
        self.secret = secret
        self.life_s = 3600
        self.issued: list[str] = []
        self.forms: list[dict[str, list[str]]] = []
        self._key = key
        super().__init__(self._issue, tls)

    def _issue(self, request: BaseHTTPRequestHandler, body: str) -> Answer:
        self.forms.append(parse_qs(body))
        basic = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
        client, secret = map(unquote_plus, basic.split(":", 1))
        if secret != self.secret or self.forms[-1]["grant_type"] != ["client_credentials"]:
            return 401, {"error": "invalid_client"}
        self.issued.append(token := self._key.token(client, self.life_s))
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.life_s}


class TokenCluster(Cluster):
    """On the listener `signed`, Kafka's own validator checks a token against `key`, and a session
    ends with its token. On `asking`, `is_valid` decides, as a cloud's own validator would.
    """

    def __init__(self, home: Path) -> None:
        self.authority, self.key = Authority(home / "authority"), SigningKey()
        self.is_valid: Callable[[str], bool] = lambda _: False
        # Of each login on `asking`, as Java prints a map.
        self.extensions: list[str] = []
        self._validator = JsonServer(self._validate)
        self._keystore = self.authority.issue("broker")
        (jwks := home / "jwks.json").write_text(self.key.jwks())
        self._jwks_url = jwks.as_uri()
        source = Path(__file__).with_name("java") / "AskingValidator.java"
        javac = ["javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-d", str(home / "classes")]
        subprocess.run([*javac, "-cp", downloads.kafka_class_path(), source], check=True)
        self.plugins = home / "classes"
        self.java_options = [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._jwks_url}"]
        super().__init__(home, brokers=2)
        self.signed, self.asking = (f"{HOST}:{self.brokers[1].ports[it]}" for it in (5, 6))

    def close(self) -> None:
        super().close()
        self._validator.close()

    def _validate(self, request: BaseHTTPRequestHandler, body: str) -> Answer:
        if request.path == "/extensions":
            self.extensions.append(body)
            return 200, None
        return 200 if self.is_valid(body) else 403, None

    def _settings_of(self, broker: Broker) -> dict[str, object]:
        settings = super()._settings_of(broker)
        added = f"SIGNED://{HOST}:{broker.ports[5]},ASKING://{HOST}:{broker.ports[6]}"
        for key in ("listeners", "advertised.listeners"):
            settings[key] = f"{settings[key]},{added}"
        package = "org.apache.kafka.common.security.oauthbearer"
        login = f'{package}.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"'
        validators = {
            "signed": f"{package}.OAuthBearerValidatorCallbackHandler",
            "asking": "AskingValidator",
        }
        for listener, validator in validators.items():
            own = f"listener.name.{listener}"
            settings |= {
                f"{own}.sasl.enabled.mechanisms": "OAUTHBEARER",
                f"{own}.oauthbearer.sasl.jaas.config": f'{login} url="{self._validator.url}";',
                f"{own}.oauthbearer.sasl.server.callback.handler.class": validator,
                f"{own}.connections.max.reauth.ms": 3_600_000,
            }
        return settings | {
            "listener.security.protocol.map": "DIRECT:PLAINTEXT,RELAYED:PLAINTEXT,"
            "SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT,SIGNED:SASL_SSL,ASKING:SASL_SSL",
            "sasl.oauthbearer.jwks.endpoint.url": self._jwks_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._keystore,
        }


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
