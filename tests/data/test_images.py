"""Images, from files to predictions."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import hanse
from hanse.data.sample import read_source
from hanse.data.tensors import for_training, join_inputs
from hanse.errors import InputError
from hanse.network.joining.memory import digest_of
from hanse.plan.draft import Wishes, write_draft
from hanse.plan.plan import Plan
from hanse.simulation.simulate import rehearse
from tests.network.federation import Federation
from tests.support import DATA, needs_data

GREY = np.random.default_rng(0).permutation(256).reshape(16, 16).astype(np.uint8)
COLOUR = np.stack([GREY, GREY.T // 2, GREY[::-1]], axis=-1)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def png_header(side, bits, colour_type):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, bits, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


def frame(*images):
    return pd.DataFrame({"image": images, "label": "a"})


def study_of(*sources, model="cnn", **data):
    sites = {f"s{number}": source for number, source in enumerate(sources)}
    return hanse.Study(data={"target": "label", "image": "image", **data}, sites=sites, model={"name": model})


def read(source, **settings):
    study = study_of(source, **settings)
    return read_source(study.sources["s0"], study.settings)[0]


def standardised(pixels):
    channels = np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)).transpose(2, 0, 1)
    return (channels - channels.mean()) / channels.std()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_every_kind_of_file_gives_the_same_picture():
    turned = Image.Exif()
    turned[0x0112] = 6
    greys = [
        *(encoded(Image.fromarray(GREY).convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        encoded(GREY.astype(np.uint16) * 16 + 100),
        encoded(GREY.astype(np.float32) / 255 - 3, "TIFF"),
        encoded(np.rot90(GREY), exif=turned),
    ]
    # Colour comes only after a whole run of grey.
    sample = read(frame(*[greys[0]] * 70, *greys, encoded(COLOUR)))
    inputs = sample.tensors[:]
    assert inputs.dtype == np.float32 and "256 levels" in sample.table.notes[0]
    np.testing.assert_allclose(inputs, [*[standardised(GREY)] * 78, standardised(COLOUR)], atol=1e-5)
    np.testing.assert_allclose(read(frame(greys[0])).tensors[:], inputs[:1], atol=1e-5)


def test_what_is_transparent_stays_unseen():
    alpha = np.where(GREY > 99, 255, 0).astype(np.uint8)
    sample = read(frame(encoded(np.dstack([COLOUR, alpha])), encoded(GREY * 0 + 7)))
    np.testing.assert_allclose(sample.tensors[:][0], standardised(COLOUR * (alpha > 0)[..., None]), atol=1e-5)
    assert not sample.tensors[:][1].any() and "black" in sample.table.notes[0]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"secret", "damaged"),
        (encoded(GREY)[:-60], "damaged"),
        (None, "does not exist"),
        (encoded(GREY[:8]), "data.image_size"),
        (png_header(9000, 8, 0), "80,000,000 pixels"),
        (png_header(60_000, 8, 0), "80,000,000 pixels"),
        (png_header(16, 16, 2), "16 bits"),
        (encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]), "several frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_only_in_the_evidence(tmp_path, content, complaint):
    write(tmp_path / "good.png", encoded(GREY))
    if content:
        write(tmp_path / "secret.png", content)
    (tmp_path / "t.csv").write_text("image,label\ngood.png,a\nsecret.png,b\n")
    with pytest.raises(InputError, match=complaint) as raised:
        read(tmp_path / "t.csv")
    assert "secret" not in raised.value.cause and "row 3" in raised.value.evidence
    assert "secret.png" in raised.value.evidence


def test_sites_must_agree_on_the_size():
    tables = [frame(*[encoded(GREY[:side])] * 20).assign(label=["a", "b"] * 10) for side in (16, 16, 12)]
    with pytest.raises(InputError, match=r"site s2: It has images of 12 x 16.*data.image_size"):
        rehearse(Plan(study_of(*tables)))
    assert rehearse(Plan(study_of(*tables, image_size=[6, 10]))).survey.schema.tensor_shape == [3, 6, 10]


def test_crops_and_flips_are_windows_of_the_image():
    tensors = read(frame(encoded(COLOUR)), augment=["crop", "flip"]).tensors
    np.testing.assert_allclose(tensors[:][0], standardised(COLOUR[2:14, 2:14]), atol=1e-5)
    cuts = [COLOUR[top : top + 12, left : left + 12] for top in range(5) for left in range(5)]
    windows = np.array([standardised(cut[:, ::way]) for cut in cuts for way in (1, -1)])
    errors = np.abs(for_training(tensors, np.zeros(400, int), 1)[:, None] - windows).max(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 1e-4 and len(set(errors.argmin(axis=1))) == 50


def test_the_default_moves_but_never_mirrors():
    ramp = np.tile(np.arange(16, dtype=np.uint8) ** 2, (16, 1))
    batch = for_training(read(frame(encoded(ramp))).tensors, np.zeros(100, int), 0)
    assert batch.shape == (100, 3, 16, 16) and np.all(np.diff(batch) >= 0) and len(np.unique(batch, axis=0)) == 5


@pytest.mark.parametrize("augment", ["crop", "flip", "jitter"])
def test_augmentation_depends_on_the_seed_alone_and_survives_pooling(augment):
    tensors = read(frame(*[encoded(COLOUR)] * 10), augment=[augment]).tensors
    pooled, before = join_inputs([tensors, tensors.take(np.arange(5))]), tensors[:]
    first, other, again = (for_training(pooled, np.arange(15), seed) for seed in (1, 2, 1))
    assert np.array_equal(first, again) and np.abs(first - other).max() > 0.1
    assert np.array_equal(tensors[:], before) and np.allclose(first.std(axis=(1, 2, 3)), 1, atol=1e-4)


def test_three_kinds_of_source_train_one_model(tmp_path):
    digits = load_digits(n_class=3)
    files = [encoded((image * 15).astype(np.uint8)) for image in digits.images]
    labels = np.array(["zero", "one", "two"])[digits.target].tolist()
    paths = [f"folder/{label}/{number:03}.png" for number, label in enumerate(labels)]
    for path, content in zip(paths[:150], files, strict=False):
        write(tmp_path / path, content)
    for number in range(150, 300):
        write(tmp_path / f"{number}.png", files[number])
    linked = {"image": [f"{number}.png" for number in range(150, 300)], "label": labels[150:300], "age": 50}
    pl.DataFrame(linked).write_csv(tmp_path / "paths.csv")
    records = [{"bytes": content, "path": "unused.png"} for content in files[300:]]
    pl.DataFrame({"image": records, "label": labels[300:]}).write_parquet(tmp_path / "records.parquet")
    study = study_of(*(tmp_path / name for name in ("folder", "paths.csv", "records.parquet")))

    result = hanse.simulate(study.changed({"training.rounds": 5, "simulation.baselines": False}), tmp_path / "run")
    assert result.metrics["accuracy"] > 0.85
    assert "Left out 'age': with images, other columns are not features." in result.record.notes
    assert "convolutional neural network" in (tmp_path / "run" / "report.html").read_text()

    model = hanse.load_model(tmp_path / "run")
    assert np.mean(model.predict(tmp_path / "records.parquet")["prediction"] == labels[300:]) > 0.85
    model.predict(tmp_path / "folder").save(tmp_path / "out.csv")
    saved = pd.read_csv(tmp_path / "out.csv")
    assert len(saved) == 150 and np.mean(saved.prediction == saved.file.str.split("/").str[0]) > 0.85
    with pytest.raises(InputError, match="8 x 8 pixels"):
        model.predict(frame(encoded(GREY)))


def test_a_folder_and_its_digest(tmp_path):
    for name in ("a/1.png", "b/deep/2.PNG", "b/.hidden.png", "b/scan.dcm"):
        write(tmp_path / name, encoded(GREY))
    sample = read(tmp_path, image=None)
    assert sample.column("label").as_typed().tolist() == ["a", "b"] and "scan.dcm" in sample.table.notes[0]

    def digests():
        return digest_of(tmp_path), digest_of(linked=sorted(tmp_path.glob("?/1.png")))

    first = digests()
    write(tmp_path / "a/1.png", encoded(COLOUR))
    changed = digests()
    (tmp_path / "a").rename(tmp_path / "a2")
    assert first[0] != changed[0] != digests()[0] and first[1] != changed[1]
    write(tmp_path / "loose.png", encoded(GREY))
    with pytest.raises(InputError, match="outside the class folders"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"model.name": "linear"}, 'to "cnn"'),
        ({"model.name": "resnet", "model.depth": 21}, "one of 8, 14"),
        ({"data.image": None}, "name it in 'data.image'"),
        ({"data.features": ["age"]}, "not features"),
    ],
)
def test_unsuitable_settings_are_refused(changes, advice):
    with pytest.raises(InputError, match=advice):
        rehearse(Plan(study_of(*[frame(encoded(GREY))] * 3).changed(changes)))


def test_init_recognises_images(tmp_path):
    pl.DataFrame({"scan": [encoded(GREY)] * 60, "label": ["a", "b"] * 30}).write_parquet(tmp_path / "t.parquet")
    write_draft([tmp_path / "t.parquet"], Wishes("label", [], [], None, None, {}), tmp_path / "study.toml")
    assert rehearse(Plan(hanse.Study.load(tmp_path / "study.toml"))).survey.schema.image_size == (16, 16)


@needs_data
def test_the_cifar_example_reads():
    study = hanse.Study.load(Path(__file__).parents[2] / "examples" / "cifar10.toml")
    sample = read(DATA / "cifar10" / "test.parquet", augment=study.settings.data.augment)
    assert (len(sample), sample.tensors.row_shape) == (10_000, (3, 24, 24))
    assert np.bincount(sample.column("label").labels().codes).tolist() == [1000] * 10


def test_real_sites_join_with_folders(tmp_path):
    digits = load_digits(n_class=3)
    for number, (image, label) in enumerate(zip(digits.images[:150], digits.target, strict=False)):
        write(tmp_path / f"scans{number // 50}/{label}/{number}.png", encoded((image * 15).astype(np.uint8)))
    sites = "".join(f's{number} = "scans{number}"\n' for number in range(3))
    tables = '[data]\ntarget = "y"\n[model]\nname = "cnn"\n[training]\nrounds = 2\n'
    (tmp_path / "study.toml").write_text(f"{tables}[sites]\n{sites}")
    with Federation(tmp_path / "study.toml") as run:
        run.serve()
        run.join_all()
        run.finish()
    assert len({run.weights(name) for name in run.processes}) == 1
    assert hanse.load_model(run.folder / "s0").card.schema.target.classes == ["0", "1", "2"]
