import contextlib
import os
import socket
import ssl
import threading
import time
from datetime import timedelta

import pandas as pd
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from hanse.cli.app import app
from hanse.network.addresses import Address
from hanse.network.identity import certificates
from hanse.network.identity.authority import Authority
from hanse.network.identity.invitation import read_invitation
from hanse.network.identity.site import SiteIdentity
from hanse.network.joining import join
from hanse.network.joining.doctor import admission, handshake, steps
from hanse.network.storage import save_json
from tests.network.federation import COORDINATOR, Federation, write_study
from tests.network.relay import Proxy

UNAUTHORIZED = b"HTTP/1.1 401 Unauthorized\r\nDate: %s\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Site s0 never enrols, so the run never begins."""
    with Federation(write_study(tmp_path_factory.mktemp("study"))) as running:
        running.serve()
        running.authority = Authority(running.folder / COORDINATOR / "identity")
        yield running


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """No proxy is inherited, and no resolver is asked."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    known, real = {"127.0.0.1": ["127.0.0.1"], "::1": ["::1"]}, socket.getaddrinfo

    def look_up(host, port, *_, **__):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [
            found for ip in known[host] for found in real(ip, port, 0, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return known


@pytest.fixture
def invitation(federation):
    return federation.invitation("s0")


def doctor(*arguments):
    result = CliRunner().invoke(app, ["doctor", *map(str, arguments)], catch_exceptions=False)
    print(result.output)
    lines = {step: " ".join(rest) for step, *rest in map(str.split, result.output.splitlines())}
    assert list(lines) == ["name", "route", "proxy", "TLS", "clock", "data"]
    assert result.exit_code == (2 if "FAILED" in result.output else 0)
    return lines


def failure(step, *arguments):
    """The words of the first step that fails, which must be this one."""
    lines = doctor(*arguments)
    assert next(name for name, line in lines.items() if line.startswith("FAILED")) == step
    return lines[step]


def enrolled(federation, site, folder):
    path = federation.authority.invite(site, folder)
    identity = SiteIdentity(folder / "identity", read_invitation(path))
    asked = identity.request(renew=False)
    identity.accept(federation.authority.issue(site, asked.request, asked.token))
    return path, "--out", folder


@contextlib.contextmanager
def answering(answer, tls=None):
    """A server that gives every client the same answer, or with None keeps silent."""

    def serve(client):
        with contextlib.suppress(OSError), tls.wrap_socket(client, server_side=True) if tls else client as line:
            while line.recv(1 << 16) and answer is None:
                pass
            line.sendall(answer or b"")

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=server.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield Address(*server.getsockname())
        server.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def closed():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield Address(*unlistening.getsockname())


def test_a_new_site_passes_and_nothing_changes(federation, invitation, tmp_path):
    before = federation.authority.register
    lines = doctor(invitation, "--data", federation.study.sources["s0"].file, "--out", tmp_path / "site")
    assert [line.split()[0] for line in lines.values()] == ["ok", "ok", "skipped", "ok", "ok", "ok"]
    assert federation.authority.register == before and not list(tmp_path.iterdir())


def test_names(invitation, monkeypatch):
    assert "cannot look up" in failure("name", invitation, "--address", "unknown.test")
    monkeypatch.setattr(steps, "STEP_SECONDS", 0.1)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: time.sleep(1))
    assert "name server" in failure("name", invitation)


def test_routes(invitation, closed, names):
    assert "Is `hanse serve` running" in failure("route", invitation, "--address", closed)
    lines = doctor(invitation, "--address", closed, "--address", "127.0.0.1")
    assert lines["TLS"].startswith("ok") and f"Nothing is listening at {closed}" in lines["route"]

    names["both.test"] = ["::1", "127.0.0.1"]
    lines = doctor(invitation, "--address", "both.test")
    assert "IPv4 (127.0.0.1), but not over IPv6 (::1)" in lines["route"]
    assert "must add --address both.test" in lines["TLS"]


def test_a_proxy_with_a_password(invitation, monkeypatch):
    with Proxy(password="YW5uOnNlc2FtZQ==") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:sesame@127.0.0.1:{proxy.port}")
        lines = doctor(invitation)
        assert lines["proxy"].startswith("ok") and lines["TLS"].startswith("ok") and "sesame" not in str(lines)
        assert doctor(invitation, "--address", "known-to-proxy.test")["proxy"].startswith("ok")
        for password, words in {"sesamo": "user and password", "12/sesame": "%2F", "a/sesame": "%2F"}.items():
            monkeypatch.setenv("HTTPS_PROXY", f"http://ann:{password}@127.0.0.1:{proxy.port}")
            lines = doctor(invitation)
            assert words in lines["proxy"] and "sesam" not in str(lines)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert "NO_PROXY bypasses" in doctor(invitation)["proxy"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"HTTP/1.1 403 No\r\n\r\n", "allow CONNECT"),
        (b"HTTP/1.1 502 No\r\n\r\n", "cannot find or reach"),
        (b"SSH-2.0\r\n", "no HTTP proxy"),
    ],
)
def test_a_proxy_that_refuses(invitation, monkeypatch, answer, words):
    with answering(answer) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", str(proxy))
        assert words in failure("proxy", invitation)


@pytest.mark.parametrize(
    ("answer", "words"), [(b"HTTP/1.1 400 Bad\r\n\r\n", "does not speak TLS 1.3"), (b"", "cuts it"), (None, "silent")]
)
def test_something_that_is_not_tls(invitation, monkeypatch, answer, words):
    monkeypatch.setattr(steps, "STEP_SECONDS", 1.0)
    with answering(answer) as address:
        assert words in failure("TLS", invitation, "--address", address)


def test_other_authorities(invitation, tmp_path, monkeypatch):
    with answering(b"", Authority(tmp_path / "other", create=True).server_tls(["127.0.0.1"])) as address:
        assert "another federation" in failure("TLS", invitation, "--address", address)

    name = certificates._name
    monkeypatch.setattr(certificates, "_name", lambda text: name(text.replace("Hanse federation", "Acme Firewall")))
    tls = Authority(tmp_path / "firewall", create=True).server_tls(["127.0.0.1"])
    with answering(b"", tls) as address:
        assert "from 'CN=Acme Firewall" in failure("TLS", invitation, "--address", address)
        tls.minimum_version = tls.maximum_version = ssl.TLSVersion.TLSv1_2
        words = failure("TLS", invitation, "--address", address)
        assert "Acme Firewall" in words and "TLS 1.3" in words


def test_the_sites_own_certificate(federation, tmp_path, monkeypatch):
    site = enrolled(federation, "s1", tmp_path)
    assert "accepts this site's certificate" in doctor(*site)["TLS"]
    assert "another site or federation" in failure("TLS", federation.invitation("s0"), *site[1:])
    with monkeypatch.context() as patch:
        patch.setattr(join, "VERSION", "99.0.0")
        assert "Install the same" in failure("TLS", *site)
    with monkeypatch.context() as patch:
        patch.setattr(admission, "now", lambda: certificates.now() + timedelta(days=400))
        assert "expired" in failure("TLS", *site)
    federation.authority.revoke("s1")
    assert "revoked" in failure("TLS", *site)
    federation.authority.invite("s1", tmp_path)
    assert "will use this invitation" in doctor(*site)["TLS"]


def test_clocks(invitation, tmp_path, monkeypatch):
    old = replace(read_invitation(invitation), expires=certificates.now() - timedelta(hours=1))
    save_json(tmp_path / "old.invite", old)
    assert "invitation expired" in failure("clock", tmp_path / "old.invite")
    monkeypatch.setattr(handshake, "now", lambda: certificates.now() + timedelta(hours=3))
    assert "3 hours ahead of" in failure("clock", invitation)


def test_a_clock_so_wrong_that_tls_fails(federation, invitation, monkeypatch):
    later = certificates.now() + timedelta(days=30)
    monkeypatch.setattr(certificates, "now", lambda: later)
    tls = federation.authority.server_tls(["127.0.0.1"])
    with answering(UNAUTHORIZED % f"{later:%a, %d %b %Y %H:%M:%S} GMT".encode(), tls) as address:
        lines = doctor(invitation, "--address", address)
    assert "not valid at this machine's time" in lines["TLS"] and "30 days behind" in lines["clock"]


def test_data_without_the_study(invitation, tmp_path):
    assert "does not exist" in failure("data", invitation, "--data", tmp_path / "bare.csv")
    (tmp_path / "bare.csv").write_text("63,1,0.5\n41,0,0.7\n58,1,0.1\n")
    assert doctor(invitation, "--data", tmp_path / "bare.csv")["data"].startswith("skipped The file has no header")


def test_data_against_the_study(federation, tmp_path):
    site, table = enrolled(federation, "s2", tmp_path), pd.read_csv(federation.study.sources["s2"].file)

    def finding(changed):
        changed.to_csv(tmp_path / "own.csv", index=False)
        return doctor(*site, "--data", tmp_path / "own.csv")["data"]

    assert finding(table).startswith("ok The table suits the study")
    assert "'sick'" in finding(table.drop(columns="sick"))
    assert "No row is left" in finding(table.assign(sick=None))
    words = finding(table.assign(age=["61 yrs", *table.age[1:]], income=["lots", *table.income[1:]]))
    assert words.startswith("FAILED") and "Column 'age'" in words and "Also faulty: 'income'" in words
    for limit in ('never_use = ["age"]', "fewest_sites = 9"):
        (tmp_path / "identity" / "limits.toml").write_text(limit)
        assert "outside this site's limits" in finding(table)
