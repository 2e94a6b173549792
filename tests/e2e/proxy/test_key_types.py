"""Every kind of key that people put in certificates works, to sign and to verify."""

import datetime
import ipaddress
import ssl

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from rig.ports import HOST

PKCS8, TRADITIONAL = PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL
KEYS = {
    "rsa": (lambda: rsa.generate_private_key(65537, 2048), PKCS8),
    "rsa-pkcs1": (lambda: rsa.generate_private_key(65537, 2048), TRADITIONAL),
    "p256-sec1": (lambda: ec.generate_private_key(ec.SECP256R1()), TRADITIONAL),
    "p384": (lambda: ec.generate_private_key(ec.SECP384R1()), PKCS8),
    "p521": (lambda: ec.generate_private_key(ec.SECP521R1()), PKCS8),
    "ed25519": (ed25519.Ed25519PrivateKey.generate, PKCS8),
}


def certificate(key, authority_key):
    is_authority = key is authority_key
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={it}") for it in ("authority", "leaf"))
    subject = issuer if is_authority else subject
    built = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    ).add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA384()
    signed = built.add_extension(host, critical=False).sign(authority_key, digest)
    return signed.public_bytes(Encoding.PEM)


@pytest.mark.parametrize("kind", KEYS)
def test_both_ends_can_have_this_kind_of_key(kafka, new_gate, tmp_path, kind):
    generate, form = KEYS[kind]
    authority_key, key = generate(), generate()
    authority, own = tmp_path / "authority.pem", tmp_path / "own.pem"
    authority.write_bytes(certificate(authority_key, authority_key))
    own.write_bytes(
        key.private_bytes(Encoding.PEM, form, NoEncryption()) + certificate(key, authority_key)
    )
    gate = new_gate(kafka, tls_cert=own, tls_on="registry", tls_client_ca=authority)
    url = f"https://{gate.flags['registry_listen']}/subjects"

    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.minimum_version = trust.maximum_version = version
        trust.load_verify_locations(authority)
        trust.load_cert_chain(own)
        assert httpx.get(url, verify=trust, trust_env=False).json() == [], version
