import asyncio
import http.client
import json
import re
import socket
import threading
from types import SimpleNamespace

import pytest

from hanse.models.metrics import Metric
from hanse.network.addresses import Address
from hanse.network.identity.authority import Authority
from hanse.network.serving import live
from hanse.report.record import Round
from tests.browser import chromium, visit
from tests.network.federation import COORDINATOR, Federation, wait_until, write_study

NAME = "<script>alert(1)</script> & co"
ENDLESS = '[training]\nalgorithm = "fedavg"\nrounds = 100000\n[federation]\ndeadline = 3\n'


def url_of(federation):
    return re.search(r"Live page: (\S+)", federation.output(COORDINATOR))[1]


def ask(url, method="GET", path="/", **headers):
    connection = http.client.HTTPConnection(url.split("/")[2], timeout=10)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.headers, response.read().decode()


def look(browser, url, picture):
    for width in (1280, 390):
        with visit(browser, url, width) as seen:
            assert not (seen.overflows() or seen.requests or seen.errors)
            text = seen.page.inner_text("body")
            seen.page.screenshot(path=f"{picture}-{width}.png", full_page=True)
    return text


def test_the_page_follows_a_run(tmp_path):
    study = write_study(tmp_path, ENDLESS)
    with Federation(study, changes=[f'name="{NAME}"']) as federation, chromium() as browser:
        federation.serve()
        url = url_of(federation)
        text = look(browser, url, tmp_path / "before")
        assert NAME in text and federation.study.fingerprint in text and text.count("Not yet joined") == 4
        assert json.loads(federation.invitation("s0").read_text())["token"] not in ask(url)[2]

        with visit(browser, url) as seen:
            federation.join_all()
            seen.page.wait_for_selector("svg", timeout=90_000)  # With no reload but its own.
        text = look(browser, url, tmp_path / "training")
        assert re.search(r"Training\. Round [\d,]+ of 100,000", text) and text.count("Connected and w") == 4

        federation.kill("s3")
        wait_until(lambda: "Not connected since" in ask(url)[2])
        wait_until(lambda: "Missing from rounds" in ask(url)[2])
        assert "It let a deadline pass" in look(browser, url, tmp_path / "killed")

        Authority(federation.folder / COORDINATOR / "identity").revoke("s3")
        assert "Revoked" in ask(url)[2]


def test_the_page_is_read_only_and_for_this_machine(tmp_path):
    with Federation(write_study(tmp_path)) as federation:
        federation.serve()
        url = url_of(federation)
        status, headers, _ = ask(url)
        assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
        assert ask(url, "HEAD")[::2] == (200, "")
        assert [ask(url, method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
        assert ask(url, path="/identity/authority.key")[0] == 404
        assert [ask(url, Host=host)[0] for host in ("localhost:9000", "[::1]")] == [200] * 2
        assert [ask(url, Host=host)[0] for host in ("other.test", "127.0.0.1.other.test", "")] == [403] * 3


def test_a_port_in_use_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, Federation(write_study(tmp_path)) as federation:
        federation.serve("--live", f"127.0.0.1:{taken.getsockname()[1]}")
        assert federation.wait() == {COORDINATOR: 2}
        assert "Cannot serve the live page" in federation.output(COORDINATOR)
        assert "Traceback" not in federation.output(COORDINATOR)


@pytest.mark.parametrize("is_loopback", [True, False])
def test_a_page_that_others_can_reach_says_so(monkeypatch, is_loopback):
    monkeypatch.setattr(live, "_is_loopback", lambda host: is_loopback)

    async def announced():
        async with live.live_page(SimpleNamespace(), Address("127.0.0.1", 0)) as text:
            return text

    assert ("anyone who can reach it can read it" in asyncio.run(announced())) != is_loopback


def test_missed_rounds_are_told_as_stretches():
    rounds = [Round(n, 0.0, {}, {"a": "Late."} if n in (2, 4, 5, 6) else {}) for n in range(1, 8)]
    assert live._absences(rounds) == {("a", "Late."): ["4 to 6", "2"]}


def test_curves_are_drawn_once_for_each_change_and_off_the_loop(monkeypatch):
    threads = []
    monkeypatch.setattr(live, "_draw", lambda rounds: threads.append(threading.current_thread()))
    monkeypatch.setattr(live, "REST_PER_SECOND_OF_DRAWING", 0)
    rounds = [Round(number, 0.0, {"loss": Metric(1 / number)}) for number in (1, 2, 3)]

    async def watch():
        curves = live._Curves()
        for count in (0, 2, 2, 3):
            await asyncio.gather(*(curves.of(rounds[:count]) for _ in range(5)))

    asyncio.run(watch())
    assert len(threads) == 2 and threading.main_thread() not in threads
