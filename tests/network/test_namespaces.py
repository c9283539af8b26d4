"""Each party on a host of its own, with a link that is cut and then heals."""

import os
import secrets
import shutil
import subprocess
import time

import pytest

from tests.network.federation import Federation, write_study


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """Five network namespaces, joined by a bridge in the first. Nothing connects them to this machine's network."""
    if not (shutil.which("ip") and os.geteuid() == 0):
        pytest.skip("network namespaces need root and iproute2")
    names, made = [f"hanse-{secrets.token_hex(3)}-{number}" for number in range(5)], []
    try:
        for name in names:
            try:
                ip("netns", "add", name)
            except subprocess.CalledProcessError:
                pytest.skip("this machine does not allow network namespaces")
            made.append(name)
            ip("-n", name, "link", "set", "lo", "up")
        ip("-n", names[0], "link", "add", "bridge", "up", "type", "bridge")
        ip("-n", names[0], "address", "add", "192.0.2.1/24", "dev", "bridge")
        for number, name in enumerate(names[1:]):
            ip("-n", names[0], "link", "add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns", name)
            ip("-n", names[0], "link", "set", f"port{number}", "master", "bridge", "up")
            ip("-n", name, "address", "add", f"192.0.2.{number + 2}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
        yield names
    finally:
        for name in made:
            ip("netns", "delete", name)


def test_a_cut_that_heals(hosts, tmp_path):
    with Federation(write_study(tmp_path)) as run:
        run.serve("--address", "192.0.2.1", listen="0.0.0.0:8443", prefix=["ip", "netns", "exec", hosts[0]])
        for site, host in zip(run.sites, hosts[1:], strict=True):
            run.join(site, prefix=["ip", "netns", "exec", host])
        run.wait_for("Roster of keys", "s1")
        ip("-n", hosts[0], "link", "set", "port1", "nomaster")  # Packets vanish, and neither end is told.
        time.sleep(3)
        assert all(map(run.is_running, run.processes))
        ip("-n", hosts[0], "link", "set", "port1", "master", "bridge")
        run.finish()
    assert run.weights() == run.weights("s1") == run.simulated_weights()
