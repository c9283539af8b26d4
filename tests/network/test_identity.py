"""Keys, invitations and certificates through their whole life, and what sites send each other under them."""

import stat
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from hanse.errors import InputError, ProtocolError
from hanse.network.addresses import Address
from hanse.network.identity import certificates
from hanse.network.identity.certificates import DER, PEM, key_digest, now
from hanse.network.identity.invitation import read_invitation
from hanse.network.identity.roster import Correspondence, key_digests, roster_fingerprint
from hanse.network.joining.connection import RefusedError
from tests.network.by_hand import Actor, authority_of, certified, found, hanse, serving, small_study, without_proxies
from tests.network.federation import COORDINATOR, Federation


def succeeds(*arguments):
    outcome = hanse(*arguments)
    assert outcome.status == 0, outcome.text
    return outcome.text


def roster_of(authority):
    return roster_fingerprint(key_digests({site: own.certificate for site, own in authority.register.members.items()}))


def place_intermediate_authority(folder):
    """An RSA authority below an institution's own root."""
    root_key, key = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    root, name = (x509.Name.from_rfc4514_string(f"CN={name},O=Hospital") for name in ("Root", "Research"))
    certificate = (
        x509.CertificateBuilder(root, name, key.public_key(), 2, now() - timedelta(1), now() + timedelta(900))
        .add_extension(x509.BasicConstraints(True, 0), critical=True)
        .add_extension(x509.SubjectKeyIdentifier(b"the institution's"), critical=False)
        .sign(root_key, hashes.SHA256())
    )
    folder.mkdir(parents=True)
    (folder / "authority.crt").write_bytes(certificate.public_bytes(PEM))
    spelling = PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "authority.key").write_bytes(key.private_bytes(*spelling))
    return certificate


def test_identities_made_offline_under_an_institutions_authority_run_two_studies(tmp_path):
    study_file, keys = small_study(tmp_path), tmp_path / "keys"
    own_authority = place_intermediate_authority(keys / "coordinator")
    at_coordinator = "--identity", keys / "coordinator"
    for site in ("s0", "s1", "s2"):
        invitation, at_site = keys / "invitations" / f"{site}.invite", ("--identity", keys / site)
        request, certificate = tmp_path / f"{site}.request", tmp_path / f"{site}.crt"
        succeeds("identity", "invite", site, *at_coordinator, "--address", "127.0.0.1:8443")
        succeeds("identity", "request", invitation, *at_site, "--out", request)
        succeeds("identity", "issue", request, *at_coordinator, "--out", certificate)
        succeeds("identity", "accept", invitation, certificate, *at_site)
        assert "PRIVATE" not in request.read_text()
        certificates.read_certificate(certificate).verify_directly_issued_by(own_authority)
    assert succeeds("identity", "list", *at_coordinator).count("enrolled") == 3

    rosters = set()
    for name in ("first", "second"):
        with Federation(study_file, tmp_path / name, [f"name={name}"]) as federation:
            federation.serve(*at_coordinator)
            for site in federation.sites:
                federation.join(site, "--identity", keys / site)
            federation.finish()
            assert federation.weights("s0") == federation.weights()
            rosters.add(federation.output("s0").partition("Roster of keys: ")[2].partition(".")[0])
    assert len(rosters) == 1 and all(rosters)


def test_a_folder_serves_a_second_study_and_a_changed_key_must_be_confirmed(tmp_path):
    study_file = small_study(tmp_path)
    with serving(study_file) as first:
        first.join_all()
        first.finish()
    authority, coordinators = authority_of(first), first.folder / COORDINATOR
    old_roster = roster_of(authority)

    secrets = [*first.folder.rglob("*.key"), *first.folder.rglob("*.invite"), authority.folder / "register.json"]
    assert len(secrets) == 9
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    held = [path for path in coordinators.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]
    assert sorted(path.name for path in held) == ["authority.key", "coordinator.key"]
    site_keys = {member.key for member in authority.register.members.values()}
    assert not site_keys & {key_digest(certificates.read_key(path)) for path in held}

    succeeds("identity", "revoke", "s2", "--identity", authority.folder)
    assert "s2: revoked" in succeeds("identity", "list", "--identity", authority.folder)
    succeeds("identity", "invite", "s2", "--identity", authority.folder)
    with without_proxies(), Federation(study_file, changes=["name=second"]) as second:
        second.serve()
        Actor(second.invitation("s2"), second.folder / "s2" / "identity").enrol()
        new_roster = roster_of(authority)
        assert new_roster != old_roster
        joining = "join", second.invitation("s0"), "--data", tmp_path / "s0.csv", "--out", second.folder / "s0"
        joining += "--approve", second.study.fingerprint
        unconfirmed = hanse(*joining)
        assert unconfirmed.status == 2 and "The key of 's2' has changed" in unconfirmed.text
        assert f"--roster {new_roster}" in unconfirmed.text
        assert hanse(*joining, typed="no\n").status == 2
        wrong = hanse(*joining, "--roster", old_roster)
        assert wrong.status == 2 and "not the one given with --roster" in wrong.text
        second.join_all("--roster", new_roster)
        second.finish()
        assert second.study.fingerprint in (second.folder / "s0" / "result.json").read_text()
    assert "whole and unaltered" in succeeds("log", second.folder / "s2")  # Signed by two keys in turn.


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    with serving(small_study(tmp_path_factory.mktemp("identity"), sites=6)) as federation:
        yield federation


@pytest.mark.parametrize(("site", "age"), [("s0", 300), ("s1", 400)])
def test_an_old_or_expired_certificate_is_renewed_for_the_same_key(federation, tmp_path, monkeypatch, site, age):
    actor, authority = Actor(federation.invitation(site), tmp_path), authority_of(federation)
    asked = actor.identity.request(renew=False)
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "now", lambda: now() - timedelta(days=age))
        actor.identity.accept(authority.issue(site, asked.request, asked.token))
    before = authority.register.members[site].certificate
    if age > 365:
        with pytest.raises(OSError):
            actor.ask("GET", "/study")
    renewed = actor.enrol().identity.certificate
    after = authority.register.members[site].certificate
    assert renewed.not_valid_after_utc > now() + timedelta(days=360) and after == renewed.public_bytes(DER)
    assert roster_fingerprint(key_digests({site: before})) == roster_fingerprint(key_digests({site: after}))
    assert actor.status("GET", "/study") == 200
    assert actor.enrol().identity.certificate == renewed


def test_a_restart_leaves_invitations_valid_and_revocations_in_force(federation, tmp_path):
    sent = tmp_path / "sent.invite"
    sent.write_bytes(federation.invitation("s2").read_bytes())
    revoked = Actor(federation.invitation("s3"), tmp_path / "s3").enrol()
    authority_of(federation).revoke("s3")
    federation.kill(COORDINATOR)
    federation.serve()
    assert Actor(sent, tmp_path / "s2").enrol().status("GET", "/study") == 200
    assert revoked.enrol().status("GET", "/study") == 403
    assert "Site s3 is revoked" in federation.output(COORDINATOR)


def test_a_new_key_retires_the_old_one(federation, tmp_path):
    old = Actor(federation.invitation("s4"), tmp_path / "old").enrol()
    invitation = authority_of(federation).invite("s4", tmp_path)
    assert old.status("GET", "/study") == 200
    assert Actor(invitation, tmp_path / "new").enrol().status("GET", "/study") == 200
    with pytest.raises(RefusedError, match="revoked"):
        old.ask("GET", "/study")


@pytest.mark.parametrize("name", ["../x", "/x", "..", "a\\b", "C:x", "Hôpital 100% + 病院"])
def test_a_sites_name_never_becomes_a_path(federation, tmp_path, name):
    folder = tmp_path / "deep" / "invitations"
    succeeds("identity", "invite", name, "--identity", authority_of(federation).folder, "--out", folder)
    (invitation,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert invitation.parent == folder and not {"\\", ":"} & set(invitation.name)
    Actor(invitation, tmp_path / "deep" / "site").enrol()
    assert {path.parent.name for path in tmp_path.rglob("*") if path.is_file()} == {"invitations", "site"}
    assert authority_of(federation).register.members[name].standing == "enrolled"


def test_an_invitation_saved_on_windows_works(federation, tmp_path):
    saved = tmp_path / "saved.invite"
    saved.write_text(federation.invitation("s5").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Actor(saved, tmp_path / "s5").enrol().status("GET", "/study") == 200


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 50_000, "damaged"),
        (lambda text: text.replace("MII", "M!", 1), "certificate in the invitation is damaged"),
        (lambda text: text.replace('"site"', '"place"'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "A newer one"),
        (lambda text: text.replace(":8443", ""), "HOST:PORT"),
        (lambda text: text.replace('"127.0.0.1:8443"', ""), "names no address"),
    ],
)
def test_a_damaged_invitation_gives_a_clear_error(tmp_path, damage, cause):
    invitation = found(tmp_path).invite("north", tmp_path)
    assert read_invitation(invitation).site == "north"
    invitation.write_text(damage(invitation.read_text()))
    status, text = hanse("identity", "request", invitation, "--identity", tmp_path / "site", "--out", tmp_path / "out")
    assert status == 2 and cause in text and "north.invite" in text


def test_a_site_accepts_only_a_certificate_for_its_own_name_key_and_federation(tmp_path):
    authority = found(tmp_path)
    north = certified(authority, "north", tmp_path / "north")
    others = [
        certified(authority, "south", tmp_path / "south"),
        certified(authority, "north", tmp_path / "elsewhere"),
        certified(found(tmp_path / "foreign"), "north", tmp_path / "foreign" / "north"),
    ]
    for other in others:
        with pytest.raises((ProtocolError, InputError)):
            north.accept(other.certificate.public_bytes(DER))
    north.accept(north.certificate.public_bytes(DER))


def test_an_authoritys_key_must_be_its_certificates(tmp_path):
    place_intermediate_authority(tmp_path / "keys")
    certificates.new_key(tmp_path / "keys" / "authority.key")
    status, text = hanse("identity", "invite", "north", "--identity", tmp_path / "keys", "--address", "127.0.0.1:1")
    assert status == 2 and "must be the certificate's" in text


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("https://FL.example.org:8443/", ("fl.example.org", 8443)),
        ("[::1]:8443", ("::1", 8443)),
        ("::1", ("::1", 443)),
        (" bücher.example ", ("xn--bcher-kva.example", 443)),
    ],
)
def test_addresses_as_people_type_them(text, address):
    assert Address.parse(text, 443) == address


@pytest.mark.parametrize("text", ["", ":1", "a:70000", "a:b", "a/b", "u@a:1", "a b:1", "a?b:1", "a#b:1", "a,b:1"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(text, 443)


@pytest.fixture
def party(tmp_path):
    keys = {name: certificates.new_key(tmp_path / name) for name in ("a", "b", "c", "relay")}

    def correspondence(site, run="run", study="study", key=None):
        own = Correspondence(site, keys[key or site], run, study)
        own.keys = {name: keys[name].public_key() for name in "abc"}
        return own

    return correspondence


def one_bit_changes(data):
    return [data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :] for place in range(len(data))]


def test_a_letter_opens_only_unaltered_for_its_recipient_from_its_sender_in_its_run(party):
    sealed = party("a").seal("b", b"the roster")
    assert party("b").unseal("a", sealed) == b"the roster"
    assert b"roster" not in sealed and sealed != party("a").seal("b", b"the roster")
    attempts = [
        (party("b", key="relay"), "a", sealed),
        (party("c"), "a", sealed),
        (party("b"), "c", sealed),
        (party("a"), "b", sealed),
        (party("b", run="other"), "a", sealed),
        (party("b"), "a", party("a", key="relay").seal("b", b"the roster")),
        *((party("b"), "a", altered) for altered in (b"", sealed[:-1], *one_bit_changes(sealed))),
    ]
    for reader, sender, letter in attempts:
        with pytest.raises(ProtocolError):
            reader.unseal(sender, letter)


def test_an_offer_holds_only_unaltered_from_its_signer_in_its_run_and_study(party):
    signed = party("a").signed(b"a masking key")
    assert party("b").verified("a", signed) == b"a masking key"
    attempts = [
        (party("b"), "c", signed),
        (party("b"), "unknown", signed),
        (party("b", run="other"), "a", signed),
        (party("b", study="other"), "a", signed),
        (party("b"), "a", party("a", key="relay").signed(b"a masking key")),
        (party("b"), "a", party("c", key="a").signed(b"a masking key")),
        *((party("b"), "a", altered) for altered in (b"", *one_bit_changes(signed))),
    ]
    for reader, signer, offer in attempts:
        with pytest.raises(ProtocolError):
            reader.verified(signer, offer)
