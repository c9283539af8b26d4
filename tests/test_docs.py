"""The manual's examples work, and its reference is whole."""

import re
from pathlib import Path

import msgspec
import pytest

import hanse
from hanse.study.settings import Section, Settings
from tests.support import FEATURES, by_site, cohort

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = cohort(600, sites=3)[[*FEATURES, "sick", "site"]].rename(columns={"sick": "disease"})
    north, south, east = by_site(table).values()
    for name, own in {"north.csv": north, "south.csv": south, "new_patients.csv": east}.items():
        own.to_csv(name, index=False)
    east.to_excel("east.xlsx", sheet_name="Patients", index=False)
    Path("study.toml").write_text(blocks("study.md", "toml")[0])
    own_model, plain_torch = blocks("models.md", "python")

    for example in (*blocks("python.md", "python"), plain_torch):
        exec(example, {})
    assert float(capsys.readouterr().out.split()[-1]) > 0.9

    Path("my_model.py").write_text(own_model)
    Path("own.toml").write_text(blocks("study.md", "toml")[0] + blocks("models.md", "toml")[0])
    assert hanse.simulate("own.toml").metrics["auc"] > 0.6


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "study.md").read_text()
    for table in msgspec.structs.fields(Settings):
        is_section = isinstance(table.type, type) and issubclass(table.type, Section)
        for key in table.type.__struct_encode_fields__ if is_section else [table.name]:
            assert f"`{key}`" in page or f"`{table.name}.{key}`" in page


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
