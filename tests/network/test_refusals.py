"""What a running coordinator refuses, each beside the honest request that it serves."""

import base64
import http.client
import socket
import ssl
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import urlencode

import pytest
from cryptography import x509

from hanse.errors import InputError
from hanse.network import wire
from hanse.network.addresses import Address
from hanse.network.identity import certificates
from hanse.network.joining.connection import RefusedError, connect
from hanse.network.protocol import MOST_REPLY_BYTES, Greet, Letters, Stop
from hanse.network.serving import listener
from tests.network.by_hand import Actor, authority_of, certified, found, hanse, serving, small_study
from tests.network.federation import COORDINATOR, wait_until

NO_LETTERS = wire.to_bytes({})
ROUTES = ["GET /study", "GET /standing", "GET /command", "POST /reply", "POST /failure", "GET /blocks", "PUT /blocks"]


def enrol_all(federation):
    return [Actor(federation.invitation(site), federation.folder / site).enrol() for site in federation.sites]


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """It stays at its first command, which the site `honest` never answers."""
    names = ["--address", "127.0.0.1", "--address", "localhost", "--address", "fl.example.org", "--address", "::1"]
    with serving(small_study(tmp_path_factory.mktemp("refusals"), sites=8), *names) as federation:
        federation.honest, *federation.spare = enrol_all(federation)
        yield federation
        assert federation.is_running(COORDINATOR)
        assert "Traceback" not in federation.output(COORDINATOR)


@pytest.fixture
def honest(federation):
    return federation.honest


@pytest.fixture
def site(federation):
    """For a test to use up."""
    return federation.spare.pop()


def answering(actor, **changes):
    return actor.stamp(**{"serial": actor.command().serial, **changes})


def is_awaited(actor, stamp):
    return {200: True, 409: False}[actor.status("GET", "/blocks", stamp)]


def reply(actor, stamp, body=NO_LETTERS):
    """Without waiting for the next command, which is the answer to a reply."""
    with closing(connect(actor.address, actor.identity.tls())) as connection:
        connection.request("POST", f"/reply?{urlencode(stamp)}", body)
        wait_until(lambda: not is_awaited(actor, stamp), 10, "the reply to count")


@contextmanager
def changing_nothing(federation):
    def state():
        files = (path for path in (federation.folder / COORDINATOR).rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}, federation.honest.command()

    federation.honest.command()
    before = state()
    yield
    assert state() == before


def status_with_no_body(actor, tls, route, length):
    """Of a request that announces a body and never sends it."""
    with closing(connect(actor.address, tls)) as connection:
        connection.sock.settimeout(1)
        connection.request(*route.split(), headers={"Content-Length": str(length)})
        return connection.getresponse().status


@pytest.mark.parametrize("route", ROUTES)
def test_no_certificate_opens_no_route(federation, honest, route):
    stamp = answering(honest)
    with changing_nothing(federation):
        assert honest.status(*route.split(), stamp, NO_LETTERS, tls=honest.identity.tls(anonymous=True)) == 401
    assert is_awaited(honest, stamp)


def test_another_federations_certificate_is_refused(federation, honest, tmp_path):
    tls = certified(found(tmp_path), honest.site, tmp_path / "site").tls()
    tls.load_verify_locations(cadata=honest.invitation.authority)
    with changing_nothing(federation), pytest.raises((ssl.SSLError, ConnectionError)) as refusal:
        honest.ask("POST", "/reply", answering(honest), NO_LETTERS, tls=tls)
    assert not isinstance(refusal.value, ssl.SSLCertVerificationError)


def test_a_site_refuses_another_federations_coordinator(honest, tmp_path):
    tls = certified(found(tmp_path), honest.site, tmp_path / "site").tls()
    with honest.connection(tls) as connection, pytest.raises(InputError, match="not the coordinator that wrote"):
        connection.persist(lambda: connection.fetch("GET", "/study"), 5)


def test_a_member_outside_the_study_is_refused(federation, tmp_path):
    guest = Actor(authority_of(federation).invite("guest", tmp_path), tmp_path / "guest").enrol()
    with pytest.raises(RefusedError, match="not to the study"):
        guest.ask("GET", "/study")


def test_an_invitation_serves_once(federation, tmp_path):
    invitation = authority_of(federation).invite("once", tmp_path)
    assert Actor(invitation, tmp_path / "first").enrol().identity.certificate
    with changing_nothing(federation), pytest.raises(RefusedError, match="has been used"):
        Actor(invitation, tmp_path / "second").enrol()


def test_an_expired_or_replaced_invitation_is_refused(federation, tmp_path):
    expired = authority_of(federation).invite("late", tmp_path / "old", days=0)
    with changing_nothing(federation), pytest.raises(RefusedError, match="has expired"):
        Actor(expired, tmp_path / "late").enrol()
    fresh = authority_of(federation).invite("late", tmp_path / "new")
    with changing_nothing(federation), pytest.raises(RefusedError, match="replaced"):
        Actor(expired, tmp_path / "late").enrol()
    assert Actor(fresh, tmp_path / "late").enrol().identity.certificate


def test_an_invitation_serves_only_the_site_that_it_names(federation, honest, tmp_path):
    invitation = authority_of(federation).invite("named", tmp_path)
    (tmp_path / "edited").write_text(invitation.read_text().replace('"named"', f'"{honest.site}"'))
    with changing_nothing(federation), pytest.raises(RefusedError):
        Actor(tmp_path / "edited", tmp_path / "poser").enrol()
    assert Actor(invitation, tmp_path / "named").enrol().identity.certificate


def test_revoking_takes_effect_on_an_open_connection(federation, site):
    stamp = answering(site)
    with site.connection() as connection:
        assert connection.fetch("GET", "/study")
        assert hanse("identity", "revoke", site.site, "--identity", authority_of(federation).folder).status == 0
        with changing_nothing(federation), pytest.raises(RefusedError, match="revoked"):
            connection.fetch("GET", "/study")
    with changing_nothing(federation):
        assert {site.status(*route.split(), stamp, NO_LETTERS) for route in ROUTES} == {403}
        assert enrolment_status(site, site.identity.request(renew=True).request, "127.0.0.1") == 403


def test_a_site_cannot_pose_as_another(federation, honest, site):
    stamp = answering(site)
    with changing_nothing(federation):
        assert {honest.status(*route.split(), stamp, NO_LETTERS) for route in ROUTES[1:]} == {403}
    assert is_awaited(site, stamp)
    reply(site, stamp)


def test_a_reply_counts_once_and_only_in_its_run_and_step(federation, site):
    stamp = answering(site)
    with changing_nothing(federation):
        assert site.status("POST", "/reply", stamp | {"run": "0" * 32}, NO_LETTERS) == 410
        for serial in (stamp["serial"] - 1, stamp["serial"] + 1):
            assert site.status("POST", "/reply", stamp | {"serial": serial}, NO_LETTERS) == 409
        assert site.status("POST", "/reply", stamp | {"serial": "soon"}, NO_LETTERS) == 400
        assert site.status("POST", "/reply", None, NO_LETTERS) == 400
    assert is_awaited(site, stamp)
    reply(site, stamp)
    assert site.status("POST", "/reply", stamp, NO_LETTERS) == 409


def test_plain_http_gets_nowhere(honest):
    with closing(http.client.HTTPConnection(*honest.address, timeout=5)) as connection:
        connection.request("GET", "/study")
        with pytest.raises((ConnectionError, http.client.BadStatusLine)):
            connection.getresponse()


def test_tls_1_2_gets_nowhere(honest):
    tls = honest.identity.tls()
    tls.minimum_version = ssl.TLSVersion.TLSv1_2
    assert honest.status("GET", "/study", tls=tls) == 200
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises((ssl.SSLError, ConnectionError)):
        honest.ask("GET", "/study", tls=tls)


def test_a_sites_certificate_cannot_serve_as_the_coordinators(federation, honest):
    def handshake(certificate, key):
        server_tls, client_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), honest.identity.tls()
        server_tls.load_cert_chain(certificate, key)
        server_tls.num_tickets = 0
        client_tls.check_hostname = False  # So that only the certificate's purpose decides.
        near, far = socket.socketpair()

        def answer():
            with suppress(OSError):
                server_tls.wrap_socket(far, server_side=True).close()

        threading.Thread(target=answer, daemon=True).start()
        client_tls.wrap_socket(near).close()

    keys, own = authority_of(federation).folder, honest.identity.folder
    handshake(keys / "coordinator.crt", keys / "coordinator.key")
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        handshake(own / "site.crt", next(own.glob("site-*.key")))


def test_no_body_is_read_before_the_sender_is_known(honest):
    route, anonymous = f"POST /reply?{urlencode(answering(honest))}", honest.identity.tls(anonymous=True)
    assert status_with_no_body(honest, anonymous, route, 100) == 401
    assert status_with_no_body(honest, anonymous, "POST /enrol", 100) == 403
    with pytest.raises(TimeoutError):  # For a site, it does wait for the body.
        status_with_no_body(honest, honest.identity.tls(), route, 100)


def test_a_reply_has_a_largest_size(site):
    stamp = answering(site)
    assert (
        status_with_no_body(site, site.identity.tls(), f"POST /reply?{urlencode(stamp)}", MOST_REPLY_BYTES + 1) == 413
    )
    with closing(connect(site.address, site.identity.tls())) as connection:
        connection.request("POST", f"/reply?{urlencode(stamp)}", headers={"Transfer-Encoding": "chunked"})
        assert connection.getresponse().status == 413
    assert is_awaited(site, stamp)
    reply(site, stamp, NO_LETTERS.ljust(MOST_REPLY_BYTES, b"\0"))


def other_loopback(host):
    try:
        socket.create_server((host, 0)).close()
    except OSError:
        pytest.skip("this machine has only one loopback address")
    return host, 0


def test_idle_strangers_do_not_crowd_out_sites(honest):
    def stranger():
        return stack.enter_context(socket.create_connection(honest.address, 5, other_loopback("127.0.0.2")))

    with ExitStack() as stack:
        admitted = [stranger() for _ in range(listener.MOST_STRANGERS_PER_HOST)]
        assert stranger().recv(1) == b""
        admitted[-1].setblocking(False)
        with pytest.raises(BlockingIOError):
            admitted[-1].recv(1)
        assert honest.status("GET", "/study") == 200


def test_a_sites_oldest_connections_give_way(honest):
    with ExitStack() as stack:
        lines = [stack.enter_context(honest.connection()) for _ in range(listener.MOST_CONNECTIONS_PER_SITE + 1)]
        assert all(line.fetch("GET", "/study") for line in lines)
        assert lines[1].fetch("GET", "/study")
        with pytest.raises(OSError):
            lines[0].fetch("GET", "/study")


def enrolment_status(actor, request, source):
    tls = actor.identity.tls(anonymous=True)
    line = http.client.HTTPSConnection(*actor.address, timeout=5, context=tls, source_address=other_loopback(source))
    with closing(line):
        line.request("POST", "/enrol", headers={"Hanse-Site": actor.site, "Hanse-Request": base64.b64encode(request)})
        return line.getresponse().status


def test_failed_enrolments_slow_only_their_own_host(federation, tmp_path):
    guest = Actor(authority_of(federation).invite("patient", tmp_path), tmp_path / "guest")
    request = guest.identity.request(renew=False).request
    with changing_nothing(federation):
        statuses = [enrolment_status(guest, request, "127.0.0.3") for _ in range(25)]
    assert statuses[:20] == [403] * 20 and 429 in statuses[20:]
    assert guest.enrol().identity.certificate


def test_renewals_are_limited_for_each_site(honest, site):
    statuses = [enrolment_status(site, site.identity.request(renew=True).request, "127.0.0.1") for _ in range(25)]
    assert statuses[:19] == [200] * 19 and 429 in statuses[19:]
    assert site.status("GET", "/study") == 200
    assert enrolment_status(honest, honest.identity.request(renew=True).request, "127.0.0.1") == 200


def test_every_address_is_in_the_certificate(federation, honest):
    certificate = certificates.read_certificate(authority_of(federation).folder / "coordinator.crt")
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    hosts = ["127.0.0.1", "localhost", "fl.example.org", "::1"]
    assert [str(name.value) for name in names] == hosts
    assert honest.invitation.addresses == [str(Address(host, federation.port)) for host in hosts]

    def handshake(host):
        with socket.create_connection(honest.address, 5) as plain:
            honest.identity.tls().wrap_socket(plain, server_hostname=host).close()

    for host in hosts:
        handshake(host)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake("other.example.org")


def test_an_old_reply_is_refused_and_a_malformed_one_stops_a_strict_step(tmp_path):
    with serving(small_study(tmp_path)) as federation:
        first, second, third = sites = enrol_all(federation)
        assert isinstance(first.command().message, Greet)
        old = answering(first)
        for site in sites:
            reply(site, answering(site))
        assert isinstance(first.command().message, Letters)
        assert first.status("POST", "/reply", old, NO_LETTERS) == 409
        assert second.status("POST", "/reply", answering(second), b"\0\0\0\3abc") == 422
        for site in (first, third):
            reply(site, answering(site), wire.to_bytes(None))
        for site in sites:
            assert site.command().message == Stop("Site s1: Its message was malformed.")
            site.ask("POST", "/reply", answering(site), wire.to_bytes(None))
        assert federation.wait() == {COORDINATOR: 1}
        assert "site s1: Its message was malformed" in federation.output(COORDINATOR)
        assert "Traceback" not in federation.output(COORDINATOR)
