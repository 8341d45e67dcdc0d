"""Aging, editing and varying faces with the bundled model."""

import csv
import gc
import json

import jax
import numpy as np
import pytest
from PIL import Image, ImageOps

import mmface_jax
from experiments.judges import Dlib, apart
from mmface_jax import UserError
from mmface_jax.data.sketch import sketch
from mmface_jax.data.store import resize
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.detect import YUNET
from mmface_jax.faces.recognise import SFACE
from mmface_jax.inference import batch_edit, transfer
from mmface_jax.inference.portrait import Portrait
from mmface_jax.io.weights import MissingWeights
from tests.builders import save, shade


@pytest.fixture(scope="module")
def model(need):
    need(YUNET), need(SFACE)
    return mmface_jax.load()


@pytest.fixture(scope="module")
def photos():
    """Two generated people in their twenties, each in the middle of a grainy 450 px picture."""
    model, rng, result = mmface_jax.load(), np.random.default_rng(0), []
    for seed, sex in enumerate(("no Male", "Male")):
        face = model.generate(f"{sex},no Eyeglasses,no Beard,no Smiling", 24, 1, seed)["visible"][0]
        large = np.pad(
            resize(face, 190) * 1.0, ((130, 130), (130, 130), (0, 0)), "linear_ramp", end_values=200
        )
        result.append((large + rng.normal(0, 2, large.shape)).clip(0, 255).astype(np.uint8))
    return result


def framed(image):
    return Portrait.find(image, TEMPLATE, None).crop(128)


def table(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


@pytest.mark.parametrize("kind", ["generated", "real"])
def test_aging_keeps_the_person_the_colour_the_detail_and_all_around(model, photos, kind, request):
    if kind == "real":
        london = request.getfixturevalue("faces") / "london"
        photos = [np.array(Image.open(london / f"00{i}_neutral.jpg")) for i in (1, 4)]
    photo = photos[0]
    aged = model.age(photo, current_age=24)
    assert list(aged) == list(model.ages)
    np.testing.assert_array_equal(aged["19-29"], photo)
    changes = [np.abs(aged[group].astype(int) - photo) for group in ("30-39", "40-49", "60+")]
    assert changes[0].mean() < changes[1].mean() < changes[2].mean()
    rows, columns = np.nonzero(changes[2].any(-1))
    assert max(np.ptp(rows), np.ptp(columns)) < 260
    young, old, stranger = (framed(image) for image in (photo, aged["60+"], photos[1]))
    assert np.abs((old * 1.0 - young)[32:96, 32:96].mean((0, 1))).max() < 5
    grain = [
        np.abs(np.diff(x[rows.min() : rows.max()] * 1.0, 2, axis=1)).mean()
        for x in (photo, aged["60+"])
    ]
    assert grain[1] > 0.95 * grain[0]
    own, *others = Dlib()([young, old, stranger])
    assert apart(own, others[0]) < 0.55 < apart(own, others[1])


def test_each_of_the_papers_searches_improves_its_own_objective(model, photos):
    face = Portrait.find(photos[0], TEMPLATE, None).crop(model.resolution)
    errors, similarities = {}, {}
    for method in ("encoder", "pixel", "identity", "tuned"):
        aged = model.age(face, 25, current_age=25, aligned=True, method=method)
        errors[method] = np.square(aged.source.reconstruction - face.astype(float)).mean()
        similarities[method] = aged.similarity["19-29"]
    assert errors["tuned"] < errors["pixel"] < errors["encoder"]
    assert similarities["identity"] > max(similarities["encoder"], similarities["pixel"])


def test_a_batch_goes_on_past_bad_files_and_leaks_no_location(mmface, model, photos, tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x8825] = 6, {1: "N", 2: (51.0, 30.0, 0.0)}
    save(tmp_path / "in/=me.jpg", np.rot90(photos[0]), exif=exif)
    save(tmp_path / "in/more/=me.png", photos[1][..., 1])
    save(tmp_path / "in/wall.jpg", shade(90, (200, 200)))
    (tmp_path / "in/cut.jpg").write_bytes(b"\xff\xd8")
    out = tmp_path / "in/out"
    (tmp_path / "empty").mkdir()
    command = (
        "age",
        tmp_path / "empty",
        tmp_path / "in",
        "--to",
        "65,60+,10",
        "--out",
        out,
        "--json",
    )
    status, output, said = mmface(*command)
    assert (status, "no face" in said, len(json.loads(output)["failed"])) == (1, True, 3)
    names = {f"{stem}_{end}.png" for stem in ("=me", "=me-2") for end in ("60+", "0-18", "strip")}
    assert {path.name for path in out.iterdir()} == {*names, "results.csv"}
    result = Image.open(out / "=me_60+.png")
    assert (result.size, dict(result.getexif())) == ((450, 450), {})
    assert "synthetic" in result.info["Description"]
    assert np.abs(np.array(result, int) - photos[0]).mean() < 5  # Upright.
    row = table(out)[0]
    assert (row["file"], row["source_age_is"]) == ("'=me_60+.png", "estimated")
    assert all(int(row["poor"]) == (float(row["similarity"]) < 0.6) for row in table(out)[:4])
    assert mmface("edit", tmp_path / "in/=me.jpg", "--out", out)[0] == 0
    assert mmface(*command)[0] == 2
    assert len(json.loads(mmface(*command, "--force")[1])["results"]) == 4  # Not its own results.
    assert [bool(row["error"]) for row in table(out)] == [False] * 5 + [True] * 3
    assert "no pictures" in table(out)[5]["error"]
    strip = (out / "=me_strip.png").read_bytes()
    assert mmface("age", tmp_path / "in/=me.jpg", "--to=45", "--out", out)[0] == 0
    assert (out / "=me_strip_40-49.png").exists()
    assert (out / "=me_strip.png").read_bytes() == strip


@pytest.mark.parametrize("middle", [(127, 127, 127), (160, 115, 70)])
def test_a_monochrome_photo_keeps_its_palette(model, photos, middle):
    def toned(grey):
        return np.array(ImageOps.colorize(Image.fromarray(grey), "black", "white", middle))

    photo = toned(photos[0][..., 1])
    old = model.age(photo, "60+", current_age=24)["60+"].astype(int)
    palette = toned(np.arange(256, dtype=np.uint8)[None])[0]
    assert np.abs(old - palette[palette[:, 1].searchsorted(old[..., 1])]).max() < 12
    assert np.abs(old - photo).max() > 30


def test_a_cropped_picture_with_no_face_is_refused(model):
    noise = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    for picture in (shade(90, (200, 200)), resize(noise, 200)):
        with pytest.raises(UserError, match="shows no face"):
            model.age(picture, aligned=True)


def test_a_cropped_face_needs_no_detector(model, monkeypatch):
    def missing():
        raise MissingWeights("There is no detector.")

    monkeypatch.setattr("mmface_jax.inference.portrait._detector", missing)
    face = model.generate(count=1)["visible"][0]
    assert model.edit(face, aligned=True, method="encoder").picture.shape == face.shape


def test_more_photos_trace_nothing_and_keep_nothing(model, photos, caplog):
    def kept():
        model.age(photos[0], 65, method="encoder")
        gc.collect()
        return len(jax.live_arrays())

    first = kept()
    with jax.log_compiles():
        assert [kept() for _ in range(3)] == [first] * 3
    assert "tracing" not in caplog.text


@pytest.mark.parametrize("turns", [0, 2])
def test_a_photo_that_is_upside_down_is_cut_upright(photos, need, turns):
    need(YUNET)
    for photo in photos:
        assert np.abs(framed(np.rot90(photo, turns).copy()) - framed(photo).astype(int)).mean() < 12


def test_faces_count_from_the_left_and_only_the_chosen_one_changes(model, photos):
    pair = np.concatenate(photos, axis=1)
    assert len(mmface_jax.find_faces(pair)) == 2
    for face in (1, 2):
        changed = model.age(Image.fromarray(pair), "60+", face=face)["60+"] != pair
        assert [half.any() for half in np.split(changed, 2, axis=1)] == [face == 1, face == 2]
    with pytest.raises(UserError, match="no face 3"):
        model.age(pair, face=3)


def test_a_sketch_becomes_a_photo_of_that_person(mmface, model, photos, tmp_path):
    faces = [framed(photo) for photo in photos]
    for i, face in enumerate(faces):
        save(tmp_path / f"{i}.png", sketch(face)[..., 0])
    out = tmp_path / "out"
    assert mmface("edit", tmp_path, "--modality=Sketch", "--aligned", "--out", out)[0] == 0
    assert all(0.2 < float(row["similarity"]) < 0.95 for row in table(out))
    dlib = Dlib()
    made = dlib(np.array(Image.open(out / f"{i}_visible.png")) for i in range(2))
    assert apart(made[:, None], dlib(faces)).argmin(1).tolist() == [0, 1]
    plain, changed = (model.edit(faces[0], wish, aligned=True) for wish in (None, "Eyeglasses"))
    assert {**plain.conditions, "Eyeglasses": 1} == changed.conditions
    for name in model.modalities:
        gap = np.abs(changed[name] * 1.0 - plain[name])
        assert gap[14:28].mean() > 1.3 * gap[40:].mean()


@pytest.mark.parametrize("seed", range(8))
def test_a_change_stays_within_its_frame_wherever_that_lies(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(*rng.integers(20, 700, 2), rng.choice([1, 3])), dtype=np.uint8)
    points = (TEMPLATE - 0.5) @ [1, 1j] * rng.uniform(15, 900) * np.exp(1j * rng.uniform(-3, 3))
    centre = rng.random(2) * image.shape[1::-1]
    portrait = Portrait(image, np.stack([points.real, points.imag], 1) + centre, TEMPLATE)
    real, after = rng.uniform(0, 255, (2, 16, 16, 3)).astype(np.float32)
    np.testing.assert_array_equal(
        transfer.apply(transfer.replacement(real, real), portrait).image, image
    )
    rows, columns, _ = np.nonzero(
        transfer.apply(transfer.between(real, real, after, None), portrait).image != image
    )
    places = np.stack([columns + 0.5, rows + 0.5, np.ones_like(rows)], 1) @ portrait.matrix.T
    assert len(places)
    assert (np.abs(places - 0.5) < 0.5).all()


def test_inputs_of_one_name_get_different_stems(tmp_path):
    paths = [tmp_path / name for name in ("a.jpg", "A.png", "a-2.jpg", "b/a.jpg")]
    assert len({stem.casefold() for stem in batch_edit._stems(paths).values()}) == 4


def test_like_varies_a_face_by_the_amount_and_can_be_repeated(mmface, tmp_path):
    mmface("generate", "--attributes=Male,Eyeglasses", "--count=2", "--out", tmp_path / "a")
    chosen, model = tmp_path / "a/0001_sketch.png", mmface_jax.load()
    face = np.array(Image.open(tmp_path / "a/0001_visible.png"), int)
    gaps = [
        np.abs(model.generate(like=chosen, amount=a)["visible"] - face).mean()
        for a in (0, 0.2, 0.6, 1)
    ]
    assert gaps[0] < 0.1
    assert gaps == sorted(gaps)
    status, output, _ = mmface(
        "generate", "--like", chosen, "--age=70", "--out", tmp_path / "b", "--json"
    )
    assert status == 0
    assert {(f["Male"], f["Eyeglasses"], f["age"]) for f in json.loads(output)["faces"]} == {
        (1, 1, "60+")
    }
    again = model.generate(like=tmp_path / "b/0003_visible.png", amount=0, count=1)["visible"][0]
    assert np.abs(again - np.array(Image.open(tmp_path / "b/0003_visible.png"), int)).max() <= 1
    assert mmface("generate", "--like", chosen, "--out", chosen.parent, "--force")[0] == 2
    assert "mmface edit" in mmface("generate", "--like", tmp_path / "a/grid.png")[2]


def test_a_face_from_another_model_is_refused(finished):
    with pytest.raises(UserError, match="another model"):
        mmface_jax.load(finished).generate(like=mmface_jax.load().generate(count=1).codes[0])


def test_adjust_passes_through_what_generate_makes():
    model = mmface_jax.load()
    young = model.generate("no Smiling", 24, 1)
    old = model.generate("Smiling", 68, 1, like=young.codes[0], amount=0)["visible"]
    np.testing.assert_array_equal(model.adjust(young.codes[0], {"smiling": 1}, 68)["visible"], old)
    middle = model.adjust(young.codes[0], {"Smiling": 0.5}, 47)["visible"].astype(int)
    assert 0 < np.abs(middle - old).mean() < np.abs(young["visible"].astype(int) - old).mean()
