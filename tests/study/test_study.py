import pytest

import hanse

PLAIN = '[data]\ntarget = "y"\n[sites]\na = "a.csv"\nb = "b.csv"\nc = "c.csv"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, changes=(), **options):
        (tmp_path / "study.toml").write_text(text, **{"encoding": "utf-8", **options})
        return hanse.Study.load(tmp_path / "study.toml", changes)

    return load


def test_defaults_and_relative_paths(load, tmp_path):
    study = load(PLAIN.replace('"a.csv"', r"'data\a.csv'"))
    assert study.sources["a"].file == tmp_path / "data" / "a.csv"
    assert (study.settings.security.aggregation, study.settings.model.l2) == ("masked", "auto")


@pytest.mark.parametrize("options", [{"newline": "\r\n"}, {"newline": "\r"}, {"encoding": "utf-8-sig"}])
def test_as_windows_and_old_macs_save_it(load, options):
    assert load(PLAIN, **options).fingerprint == load(PLAIN).fingerprint


def test_changes_from_the_command_line(load):
    settings = load(
        PLAIN, ["training.rounds=5", "model.name=mlp", "model.hidden=[8, 4]", "data.keep.age.min=18"]
    ).settings
    assert (settings.training.rounds, settings.model.name, settings.model.hidden) == (5, "mlp", [8, 4])
    assert settings.data.keep["age"].min == 18


def test_the_fingerprint_covers_settings_and_code_but_no_path(load, tmp_path):
    plain = load(PLAIN).fingerprint
    assert (
        load("# a comment\nseed = 0\n" + PLAIN.replace('"a.csv"', '{ file = "x.xlsx", sheet = "s" }')).fingerprint
        == plain
    )
    assert plain not in {
        load(PLAIN, [change]).fingerprint for change in ("seed=1", "security.aggregation=none", "sites.d=d.csv")
    }
    (tmp_path / "sub").mkdir()
    for path in ("net.py", "sub/net.py"):
        (tmp_path / path).write_text("def build(): ...")
    first = load(PLAIN, ["model.name=net.py:build"]).fingerprint
    assert load(PLAIN, ["model.name=sub/net.py:build"]).fingerprint == first
    (tmp_path / "net.py").write_text("def build(): pass")
    assert load(PLAIN, ["model.name=net.py:build"]).fingerprint != first


@pytest.mark.parametrize(
    "text, message",
    [
        (PLAIN + "[training]\nround = 5", "Unknown key 'training.round'. Did you mean 'rounds'"),
        (PLAIN + "[model]\nrounds = 5", r"belongs under \[training\]"),
        (PLAIN + "[trainig]", "Did you mean 'training'"),
        (PLAIN + "[unheard_of]\nepsilon = 1", "Unknown key 'unheard_of'"),
        (PLAIN + "[training]\nalgorithm = 'FedAvg'", "Did you mean 'fedavg'"),
        (PLAIN + "[training]\nrounds = 0", "'training.rounds' has a wrong value"),
        (PLAIN + "[training]\nlearning_rate = nan", "'training.learning_rate' has a wrong value"),
        (PLAIN + "[model]\nl2 = 'none'", "'auto' or a number"),
        (PLAIN + "[model]\nname = 'mpl'", "Choose linear, mlp, cnn, resnet or file.py:function"),
        (PLAIN + "[model]\nname = 'gone.py:build'", "gone.py: Cannot read the study's code"),
        (PLAIN + "A = 'd.csv'", "same name"),
        (PLAIN + "d = 5", "'sites.d' must name a file"),
        (PLAIN + "d = { file = 'd.csv', shet = 'x' }", "Did you mean 'sheet'"),
        (PLAIN + "[simulation]\nfile = 'all.csv'", "Keep one of them"),
        (PLAIN + 'd = "C:\\data\\d.csv"', "forward slashes"),
        ("```toml\n" + PLAIN + "```", "code fence"),
        (PLAIN.replace('"y"', "\u201cy\u201d"), "straight quotes"),
        (PLAIN.replace('target = "y"', ""), "needs 'data.target'"),
        ('[data]\ntarget = "y"', "has no data"),
        ("x = " + "[" * 5000, "too deeply"),
        ("#" * 5_000_000, "at most 4,000,000 bytes"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_say_what_to_type(load, text, message):
    with pytest.raises(hanse.InputError, match=message):
        load(text)
