"""X.509 as a federation uses it: P-256 keys, and one authority that signs the coordinator and each site."""

import hashlib
import ipaddress
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hanse.errors import InputError, ProtocolError
from hanse.files import write_atomically

AUTHORITY_LIFETIME, LIFETIME = timedelta(days=20 * 365), timedelta(days=365)
CLOCK_SLACK = timedelta(days=1)

PrivateKey = ec.EllipticCurvePrivateKey
SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey  # An institution's own authority may be RSA.
PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER


def now() -> datetime:
    return datetime.now(UTC)


def new_key(path: Path) -> PrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, text, private=True)
    return key


def read_key(path: Path) -> Any:
    try:
        return serialization.load_pem_private_key(path.read_bytes(), None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InputError("Cannot read this as a private key with no password.", file=str(path)) from error


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError("Cannot read this as a certificate.", file=str(path)) from error


def key_digest(holder: Any) -> str:
    """Of a private key, a certificate or a request."""
    spelled = holder.public_key().public_bytes(DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(spelled).hexdigest()


def authority_certificate(key: PrivateKey) -> x509.Certificate:
    name = _name(f"Hanse federation {key_digest(key)[:8]}")
    builder = _builder(name, name, key.public_key(), AUTHORITY_LIFETIME, is_authority=True)
    return builder.sign(key, hashes.SHA256())


def coordinator_certificate(
    key: PrivateKey, hosts: Sequence[str], authority: x509.Certificate, signer: SigningKey
) -> x509.Certificate:
    builder = _builder(_name("Hanse coordinator"), authority.subject, key.public_key(), LIFETIME)
    builder = builder.add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
    return _issued(builder, ExtendedKeyUsageOID.SERVER_AUTH, authority, signer)


def site_certificate(
    site: str, request: x509.CertificateSigningRequest, authority: x509.Certificate, signer: SigningKey
) -> x509.Certificate:
    """For clients only, so that a site cannot pose as the coordinator."""
    builder = _builder(_site_name(site), authority.subject, request.public_key(), LIFETIME)
    return _issued(builder, ExtendedKeyUsageOID.CLIENT_AUTH, authority, signer)


def signing_request(site: str, key: PrivateKey) -> bytes:
    builder = x509.CertificateSigningRequestBuilder().subject_name(_site_name(site))
    return builder.sign(key, hashes.SHA256()).public_bytes(DER)


def checked_request(data: bytes) -> x509.CertificateSigningRequest:
    try:
        request = x509.load_der_x509_csr(data)
        key = request.public_key()
        if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1" and request.is_signature_valid:
            return request
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise ProtocolError("The request for a certificate is not valid.")


def site_key(data: bytes, site: str, authority: x509.Certificate) -> ec.EllipticCurvePublicKey:
    """From a certificate that the authority must have issued to this site."""
    try:
        certificate = x509.load_der_x509_certificate(data)
        certificate.verify_directly_issued_by(authority)
        key = certificate.public_key()
        if certificate.subject == _site_name(site) and isinstance(key, ec.EllipticCurvePublicKey):
            return key
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise ProtocolError(f"This is no certificate of site {site} from this federation's authority.")


def client_tls(authority: x509.Certificate) -> ssl.SSLContext:
    """It trusts this authority and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=authority.public_bytes(DER))
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    return context


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _site_name(site: str) -> x509.Name:
    # A common name holds only 64 bytes.
    return x509.Name([*_name("Hanse site"), x509.NameAttribute(NameOID.PSEUDONYM, site)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: Any, lifetime: timedelta, is_authority: bool = False
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_agreement=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        **dict.fromkeys(["content_commitment", "key_encipherment", "data_encipherment"], False),
        **dict.fromkeys(["encipher_only", "decipher_only"], False),
    )
    return (
        x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
        .not_valid_before(now() - CLOCK_SLACK)
        .not_valid_after(now() + lifetime)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _issued(
    builder: x509.CertificateBuilder, purpose: x509.ObjectIdentifier, authority: x509.Certificate, signer: SigningKey
) -> x509.Certificate:
    own = [e.value for e in authority.extensions if isinstance(e.value, x509.SubjectKeyIdentifier)]
    identifier = own[0] if own else x509.SubjectKeyIdentifier.from_public_key(signer.public_key())
    builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier), False)
    return builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False).sign(signer, hashes.SHA256())
