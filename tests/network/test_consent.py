"""A site does nothing for a study until its operator and its standing limits have both allowed it."""

import pytest

from hanse import Study
from hanse.errors import HanseError, InputError
from hanse.network.identity.site import membership_in
from hanse.network.joining import join
from hanse.network.joining.limits import Limits, read_limits
from hanse.network.joining.log import verified_entries
from hanse.network.joining.participant import Participant
from hanse.plan.plan import Plan
from hanse.study.trust import is_trusted
from tests.network.by_hand import hanse, serving, small_study
from tests.support import cohort, study

CODE = """import os, pathlib
pathlib.Path(os.environ["MARK"]).touch()  # \x1b[2K
def build(inputs, outputs): ...
"""
LAX = '[model]\nname = "own.py:build"\n[security]\naggregation = "none"\nshare_site_metrics = true\n'
TOOK_PART = "The site went on to take part."


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Its study breaks every limit. Only one site ever joins."""
    folder = tmp_path_factory.mktemp("consent")
    (folder / "own.py").write_text(CODE)
    study_file = small_study(folder, LAX)
    study_file.write_text(study_file.read_text().replace("[sites]", 'ignore = ["income"]\n[sites]'))
    with serving(study_file) as federation:
        yield federation


@pytest.fixture
def joining(federation, tmp_path, monkeypatch):
    """`hanse join`, up to where it would fetch its first command."""

    def take_part(participant):
        raise HanseError(TOOK_PART)

    def run(*options, typed=""):
        places = "--data", federation.study.sources["s0"].file, "--out", tmp_path, "--identity", run.identity
        return hanse("join", federation.invitation("s0"), *places, *options, typed=typed)

    run.identity = federation.folder / "keys"
    monkeypatch.setattr(Participant, "take_next_command", take_part)
    monkeypatch.setenv("MARK", str(tmp_path / "mark"))
    return run


@pytest.fixture
def refused(federation, joining, tmp_path):
    def check(outcome, cause):
        assert outcome.status == 2 and cause in outcome.text, outcome.text
        member = membership_in(joining.identity)
        entries = verified_entries(tmp_path, member.site, member.authority_certificate)
        assert {entry.what for entry in entries} == {"The site's process started"}
        assert "is here" not in federation.output("coordinator")
        assert not (tmp_path / "mark").exists() and not any(map(is_trusted, federation.study.code))

    return check


def test_the_proposal_shows_columns_what_leaves_and_code_that_has_not_run(federation, joining, refused, tmp_path):
    outcome = joining()
    refused(outcome, f"--approve {federation.study.fingerprint}")
    lines = outcome.text.splitlines()
    (used,) = (line for line in lines if "May be used" in line)
    assert "'age'" in used and "'sick'" in used and "'income'" not in used
    assert any("'income'" in line for line in lines)
    assert "coordinator" in outcome.text and "'s0', 's1', 's2'" in outcome.text
    assert "  | def build(inputs, outputs): ..." in lines
    assert "\x1b" not in outcome.text and "\\x1b[2K" in outcome.text
    federation.study.code[0].load()
    assert (tmp_path / "mark").exists()


@pytest.mark.parametrize("typed", ["no\n", "\n", "yes please not\n", ""])
def test_anything_but_yes_declines(joining, refused, typed):
    refused(joining(typed=typed), "not approved")


@pytest.mark.parametrize("typed", ["yes\n", " Y\r\n"])
def test_yes_approves_and_holds_for_the_run(federation, joining, typed):
    assert TOOK_PART in joining(typed=typed).text
    assert all(map(is_trusted, federation.study.code))
    assert TOOK_PART in joining().text


def test_only_the_studys_own_fingerprint_approves(federation, joining, refused):
    fingerprint = federation.study.fingerprint
    for wrong in ("", fingerprint[:-1], Study.load(federation.study_file, ["seed=1"]).fingerprint):
        refused(joining("--approve", wrong, typed="yes\n"), "not the one given with --approve")
    assert TOOK_PART in joining("--approve", fingerprint.upper().replace("-", " ")).text


@pytest.mark.parametrize(
    ("strict", "lax", "cause"),
    [
        ("allow_unmasked = false", "allow_unmasked = true", "not masked"),
        ("allow_code = false", "allow_code = true", "its own code"),
        ("allow_sharing_metrics = false", "allow_sharing_metrics = true", "each site's metrics"),
        ("fewest_sites = 4", "fewest_sites = 3", "3 sites, not 4"),
        ('never_use = ["AG*"]', 'never_use = ["income"]', "'age'"),
    ],
)
def test_a_standing_limit_overrules_approval(federation, joining, refused, tmp_path, strict, lax, cause):
    limits = tmp_path / "own.toml"
    options = "--approve", federation.study.fingerprint, "--limits", limits
    limits.write_text(strict)
    refused(joining(*options), cause)
    limits.write_text(lax)
    assert TOOK_PART in joining(*options).text


def test_limits_beside_the_keys_hold_unasked(joining, refused):
    joining()
    limits = joining.identity / "limits.toml"
    limits.write_text("allow_code = false", encoding="utf-8-sig")
    try:
        refused(joining(typed="yes\n"), "its own code")
    finally:
        limits.unlink()


def test_the_default_study_is_within_strict_limits():
    Limits(False, False, False, 4).check_study(Plan(study(cohort())), 4)


@pytest.mark.parametrize(
    "data",
    [
        {"target": "died"},
        {"target": "days", "event": "died"},
        {"split": "died"},
        {"subject": "died"},
        {"keep": {"Died": 1}},
        {"columns": ["sick", "renamed"]},
    ],
)
def test_a_forbidden_column_can_have_no_other_role(data):
    limits, columns = Limits(never_use=["died"]), ("age", "sick", "days", "died", "fold")
    limits.check_columns(Plan(study(cohort())), columns)
    with pytest.raises(InputError, match="outside this site's limits"):
        limits.check_columns(Plan(study(cohort(), data=data)), columns)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alow_code = false", "Did you mean 'allow_code'"),
        ("[limits]\nallow_code = false", "Unknown limit"),
        ('allow_code = "never"', "wrong value"),
        ("fewest_sites = 0", "wrong value"),
        ('never_use = "age"', "wrong value"),
        ("allow_code = False", "not valid TOML"),
        (None, "no file of limits"),
    ],
)
def test_a_mistake_in_the_limits_is_never_ignored(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "limits.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_limits(tmp_path / "limits.toml")


def test_another_version_is_refused(joining, refused, monkeypatch):
    version = join.VERSION
    monkeypatch.setattr(join, "VERSION", "99.0.0")
    refused(joining(typed="yes\n"), f"runs Hanse {version} and this site 99.0.0")
    monkeypatch.setattr(join, "VERSION", ".".join([*version.split(".")[:2], "99"]))
    assert TOOK_PART in joining(typed="yes\n").text
