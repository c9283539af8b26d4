"""A site's log holds all that it sent, and shows any change."""

import hashlib
import json
import shutil

import pytest

from hanse.network.identity.invitation import read_invitation
from hanse.network.identity.site import SiteIdentity, membership_in
from hanse.network.joining.connection import Connection
from hanse.network.joining.log import HEAD_FILE, LOG_FILE, Log, verified_entries
from tests.network.by_hand import hanse, serving, small_study

WHOLE = "The log is whole and unaltered"


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """After a run. `bodies` is all that site s0 handed to its connection."""
    request, bodies = Connection.request, []

    def recorded(connection, method, path, query=None, body=None, headers=None):
        bodies.extend([] if body is None else [body])
        return request(connection, method, path, query, body, headers)

    with serving(small_study(tmp_path_factory.mktemp("log"))) as federation, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "request", recorded)
        federation.join("s1")
        federation.join("s2")
        places = "--data", federation.study.sources["s0"].file, "--out", federation.folder / "s0"
        assert hanse("join", federation.invitation("s0"), *places, typed="yes\n").status == 0
        federation.finish()
    federation.bodies = bodies
    return federation


@pytest.fixture
def folder(federation, tmp_path):
    return shutil.copytree(federation.folder / "s0", tmp_path / "s0")


@pytest.fixture
def restart(federation, folder):
    def open_log(site="s0"):
        identity = SiteIdentity(federation.folder / site / "identity", read_invitation(federation.invitation(site)))
        Log(folder, identity).close()

    return open_log


def edit(folder, change):
    lines = change((folder / LOG_FILE).read_bytes().splitlines(keepends=True))
    (folder / LOG_FILE).write_bytes(b"".join(lines))
    return lines


def assert_whole(folder, *options):
    status, text = hanse("log", folder, *options)
    assert status == 0 and WHOLE in text, text


def assert_tampered(folder, cause, *options):
    status, text = hanse("log", folder, *options)
    assert status == 1 and cause in text and WHOLE not in text, text[-300:]


def test_every_message_is_in_the_log(federation, folder):
    member = membership_in(folder / "identity")
    entries = list(verified_entries(folder, member.site, member.authority_certificate))
    sent = [entry for entry in entries if entry.readable_by]
    assert len(sent) > 20
    assert [(e.size, e.sha256) for e in sent] == [(len(b), hashlib.sha256(b).hexdigest()) for b in federation.bodies]
    full, summary = hanse("log", folder, "--full").text, hanse("log", folder).text
    assert full.count(" UTC  ") == len(entries)
    assert sum(int(line.split()[0]) for line in summary.splitlines() if line.endswith(" bytes)")) == len(sent)
    assert all(entry.what in summary for entry in entries)
    assert '"income"' in summary and "it is masked" in summary


def test_the_coordinators_head_is_in_that_sites_log_only(federation, folder):
    heads = {site: own["log_head"] for site, own in federation.result()["sites"].items()}
    assert_whole(folder, "--head", heads["s0"])
    assert_whole(folder, "--head", f" {heads['s0'].upper()} ")
    assert_tampered(folder, "missing", "--head", heads["s1"])
    status, text = hanse("log", folder, "--head", heads["s0"][:-1])
    assert status == 2 and "log_head" in text


CHANGES = {
    "changed": lambda lines: [line.replace(b'"income"', b'"salary"') for line in lines],
    "last changed": lambda lines: [*lines[:-1], lines[-1].replace(b"arrived", b"been lost")],
    "removed": lambda lines: lines[:5] + lines[6:],
    "first removed": lambda lines: lines[1:],
    "reordered": lambda lines: [*lines[:5], lines[6], lines[5], *lines[7:]],
    "repeated": lambda lines: [*lines, lines[-1]],
    "appended": lambda lines: [*lines, b"a note\n"],
    "nested": lambda lines: [*lines, b'{"entry":' + b"[" * 100_000 + b"\n"],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_log_is_detected(folder, restart, change):
    assert_whole(folder)
    edit(folder, CHANGES[change])
    assert_tampered(folder, "altered at line")
    restart()
    assert_tampered(folder, "altered at line")


def test_an_appended_line_needs_the_signature(folder):
    def append(lines):
        line = json.loads(lines[-1])
        line["entry"] |= {"number": len(lines) + 1, "previous": hashlib.sha256(lines[-1]).hexdigest()}
        return [*lines, json.dumps(line).encode() + b"\n"]

    assert_tampered(folder, f"altered at line {len(edit(folder, append))}.")


def test_another_site_cannot_add_lines(folder, restart):
    restart()
    assert_whole(folder)
    restart("s1")
    assert_tampered(folder, "altered at line")


@pytest.mark.parametrize("kept", [0, 1, 10, -1])
@pytest.mark.parametrize("head", ["kept", "removed", "rewritten"])
def test_a_cut_tail_is_detected_also_after_a_restart(folder, restart, kept, head):
    lines = edit(folder, lambda lines: lines[:kept])
    if head == "removed":
        (folder / HEAD_FILE).unlink()
    if head == "rewritten":
        fitted = {"head": f"{len(lines)}:{hashlib.sha256(b''.join(lines[-1:])).hexdigest()}"}
        (folder / HEAD_FILE).write_text(json.dumps(json.loads((folder / HEAD_FILE).read_text()) | fitted))
    assert_tampered(folder, "The log was")
    restart()
    if head == "removed" and kept in (0, 1):  # As after a crash at the very start. Only the coordinator can tell.
        assert_whole(folder)
    else:
        assert_tampered(folder, "cut short")


def test_the_coordinators_head_shows_a_log_that_was_begun_anew(federation, folder, restart):
    for name in (LOG_FILE, HEAD_FILE):
        (folder / name).unlink()
    restart()
    assert_whole(folder)
    assert_tampered(folder, "cut short", "--head", federation.result()["sites"]["s0"]["log_head"])


def test_a_line_torn_by_a_crash_is_not_tampering(folder, restart):
    edit(folder, lambda lines: [*lines, lines[-1][:50]])
    assert_whole(folder)
    restart()
    assert_whole(folder)


def test_a_crash_between_a_line_and_its_head_is_not_tampering(folder, restart):
    head = (folder / HEAD_FILE).read_bytes()
    restart()
    (folder / HEAD_FILE).write_bytes(head)
    assert_whole(folder)
    restart()
    assert_whole(folder)


def test_a_folder_with_no_log_gives_a_clear_error(folder):
    (folder / LOG_FILE).unlink()
    status, text = hanse("log", folder)
    assert status == 2 and "no site's log" in text
