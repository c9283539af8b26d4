"""Getting a site its certificate by carrying files, with no coordinator running."""

from pathlib import Path

from cryptography import x509

from hanse.errors import InputError, ProtocolError, located
from hanse.files import write_atomically
from hanse.network.identity import certificates
from hanse.network.identity.authority import Authority
from hanse.network.identity.invitation import read_invitation
from hanse.network.identity.site import CertificateRequest, SiteIdentity
from hanse.network.storage import load_json, save_json


def write_request(invitation: Path, folder: Path, out: Path) -> None:
    _check_is_new(out)
    identity = SiteIdentity(folder, read_invitation(invitation))
    save_json(out, identity.request(renew=identity.certificate is not None and not identity.has_new_invitation))


def answer_request(path: Path, folder: Path, out: Path) -> str:
    """Returns the site's name."""
    _check_is_new(out)
    with located(file=str(path)):
        asked: CertificateRequest | None = load_json(path, CertificateRequest)
        if asked is None:
            raise InputError("The file does not exist.")
        try:
            certificate = Authority(folder).issue(asked.site, asked.request, asked.token)
        except ProtocolError as error:
            raise InputError(error.cause) from error
    write_atomically(out, x509.load_der_x509_certificate(certificate).public_bytes(certificates.PEM))
    return asked.site


def accept_certificate(invitation: Path, path: Path, folder: Path) -> None:
    identity = SiteIdentity(folder, read_invitation(invitation))
    try:
        identity.accept(certificates.read_certificate(path).public_bytes(certificates.DER))
    except ProtocolError as error:
        raise InputError(error.cause, file=str(path)) from error


def _check_is_new(path: Path) -> None:
    if path.exists():
        raise InputError("The file exists. Choose another name.", file=str(path))
