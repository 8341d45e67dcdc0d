"""Detection, alignment and recognition, on real faces."""

import csv
import shutil

import jax
import numpy as np
import pytest
from PIL import Image, ImageOps

from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data import summary
from mmface_jax.data.prepare import prepare
from mmface_jax.evaluation.features import identities
from mmface_jax.faces import recognise
from mmface_jax.faces.align import TEMPLATE, align
from mmface_jax.faces.detect import YUNET, Detector
from tests import layouts
from tests.builders import save, shade


@pytest.fixture(scope="module")
def detector(need):
    need(YUNET)
    return Detector()


@pytest.fixture(scope="module")
def london(faces):
    return [Image.open(path).copy() for path in sorted(faces.glob("london/*.jpg"))[:24]]


@pytest.fixture(scope="module")
def fairface(faces):
    rows = list(csv.DictReader((faces / "fairface/train.csv").read_text().splitlines()))
    return [Image.open(faces / "fairface" / row["file"]).copy() for row in rows[:128]]


def prepared(folder, **options):
    return prepare(
        Options(str(folder), test_fraction=0, **options), 128, folder / "out", force=True
    )


def worst_misplacement(detector, data):
    found = [detector.largest(image).landmarks / 128 for image in data.train[0].images(128)]
    return np.abs(np.array(found) - data.domain.template)[:, :2].max()


def test_unaligned_photos_land_on_one_template(detector, london, tmp_path):
    for i, photo in enumerate(london[:6]):
        moved = ImageOps.expand(photo.rotate(8 * i - 20), (90 * i, 20, 10, 50 * i), "grey")
        save(tmp_path / f"{i}.jpg", moved)
    save(tmp_path / "wall.jpg", shade(100, (300, 400)))
    data = prepared(tmp_path)
    np.testing.assert_array_equal(data.domain.template, TEMPLATE)
    assert worst_misplacement(detector, data) < 0.06
    assert summary.read(data)["skipped"] == {
        "no face was found in it": {"count": 1, "first": ["wall.jpg"]}
    }


def test_a_sideways_48_megapixel_phone_photo(detector, london, tmp_path):
    photo, exif = Image.new("RGB", (6000, 8000), "grey"), Image.Exif()
    photo.paste(london[0].resize((4000, 4000)), (500, 3000))
    exif[0x0112] = 6
    save(tmp_path / "phone.jpg", photo.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert worst_misplacement(detector, prepared(tmp_path)) < 0.06


def test_the_largest_face_is_taken_unless_a_box_selects_another(detector, london, tmp_path):
    photo = Image.new("RGB", (900, 500), "grey")
    photo.paste(london[0])
    photo.paste(london[2].resize((250, 250)), (600, 100))
    pixels = np.asarray(photo)
    save(tmp_path / "two.png", pixels)
    assert "several faces, such as two.png" in summary.read(prepared(tmp_path))["notes"][0]
    assert detector.largest(pixels).landmarks[2, 0] < 450
    assert detector.largest(pixels, np.array([650, 150, 800, 320])).landmarks[2, 0] > 600


def test_aligned_faces_are_left_alone_and_their_template_is_measured(detector, fairface, tmp_path):
    for i, photo in enumerate(fairface[:40]):
        save(tmp_path / f"{i:02d}.png", photo)
    data = prepared(tmp_path)
    np.testing.assert_array_equal(data.train[0].images(128, 3), fairface[3])
    assert 0 < np.abs(data.domain.template - TEMPLATE).max() < 0.04


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("left_eye_x,left_eye_y,right_eye_x,right_eye_y", "120,60,80,60"),
        ("x_min,y_min,x_max,y_max", "50,22,150,122"),
    ],
)
def test_the_table_places_a_face_that_cannot_be_detected(tmp_path, header, cells):
    pixels = np.zeros((200, 300), np.uint8)
    pixels[58:62, 78:82] = pixels[58:62, 118:122] = 255
    save(tmp_path / "a.png", pixels)
    layouts.write(tmp_path / "t.csv", f"file,{header}", f"a.png,{cells}")
    y, x = np.nonzero(prepared(tmp_path).train[0].images(128)[0, ..., 0] > 127)
    eyes = [[x[side].mean() + 0.5, y[side].mean() + 0.5] for side in (x < 64, x > 64)]
    np.testing.assert_allclose(eyes, TEMPLATE[:2] * 128, atol=0.6)


@pytest.mark.parametrize(
    ("box", "disagree"),
    [((0, 0, 128, 128), False), ((16, 16, 112, 112), True), ((0, -16, 128, 112), True)],
)
def test_modalities_that_are_framed_differently_are_reported(fairface, tmp_path, box, disagree):
    for i, photo in enumerate(fairface):
        if i % 2:
            save(tmp_path / f"visible/{i}.png", photo)
        else:
            padded = Image.fromarray(np.pad(ImageOps.invert(photo.convert("L")), 16, "edge"))
            save(tmp_path / f"simulated/{i}.png", padded.crop([edge + 16 for edge in box]))
    notes = summary.read(prepared(tmp_path, modalities="visible,simulated", align="no"))["notes"]
    assert any("framed differently" in note for note in notes) == disagree


@pytest.mark.parametrize("box", ["0.2,0.2,0.8,0.8", "500,500,900,900"])
def test_a_box_in_other_units_is_not_used(tmp_path, box):
    save(tmp_path / "a.png", shade(0, (64, 64)))
    layouts.write(tmp_path / "t.csv", "file,x_min,y_min,x_max,y_max", f"a.png,{box}")
    with pytest.raises(UserError, match="not in pixels of this image"):
        prepared(tmp_path)


def hide_the_detector(patch, folder):
    patch.setenv("MMFACE_MODELS", str(folder))
    patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / ".hub"))


def test_without_the_detector_square_images_are_not_taken_as_aligned(tmp_path, monkeypatch):
    hide_the_detector(monkeypatch, tmp_path)
    layouts.plain(tmp_path)
    with pytest.raises(UserError, match=r"yunet_2023mar\.onnx.*MMFACE_MODELS.*--align no"):
        prepared(tmp_path)
    assert prepared(tmp_path, align="no").domain.template is None


def test_unchecked_boxes_are_ready_only_until_the_detector_is_there(
    detector, tmp_path, monkeypatch
):
    layouts.imdb_clean(tmp_path / "source")
    arguments = Options(str(tmp_path / "source")), 8, tmp_path / "out"
    with monkeypatch.context() as patch:
        hide_the_detector(patch, tmp_path)
        assert prepare(*arguments).manifest == prepare(*arguments).manifest
    with pytest.raises(UserError, match=r"without the face detector.*--force"):
        prepare(*arguments)


def test_turned_crops_are_righted_and_crops_without_a_face_are_skipped(
    detector, fairface, tmp_path
):
    for i, photo in enumerate(fairface[:24]):
        save(tmp_path / f"{i:02d}.png", np.rot90(np.asarray(photo), i if i < 8 else 0))
    for i in range(3):
        save(tmp_path / f"wall{i}.png", shade(100, (128, 128)))
    data = prepared(tmp_path)
    np.testing.assert_array_equal(data.train[0].images(128), fairface[:24])
    report = summary.read(data)
    assert report["skipped"]["no face was found in it"]["count"] == 3
    assert "6 visible images were sideways or upside down" in report["notes"][0]


def test_an_uncropped_photo_among_crops_is_aligned(detector, fairface, london, tmp_path):
    for i, photo in enumerate([london[0], *fairface[:24]]):
        save(tmp_path / f"{i:02d}.png", photo)
    data = prepared(tmp_path)
    eyes = detector.largest(data.train[0].images(128, 0)).landmarks[:2] / 128
    np.testing.assert_allclose(eyes, data.domain.template[:2], atol=0.06)
    np.testing.assert_array_equal(data.train[0].images(128)[1:], fairface[:24])


def test_turned_photos_are_aligned_upright(detector, london, tmp_path):
    for i in range(24):
        save(tmp_path / f"{i:02d}.png", np.rot90(np.asarray(london[i // 4])[:, 30:], i))
    data = prepared(tmp_path)
    assert len(data.train[0]) == 24
    assert worst_misplacement(detector, data) < 0.06


def test_a_box_that_misses_the_face_is_skipped(detector, london, tmp_path):
    rows = ["file,x_min,y_min,x_max,y_max"]
    for i, photo in enumerate(london[:4]):
        save(tmp_path / f"{i}.png", photo)
        rows.append(f"{i}.png," + ("120,120,330,350" if i else "5,5,90,90"))
    layouts.write(tmp_path / "t.csv", *rows)
    assert summary.read(prepared(tmp_path))["skipped"] == {
        "no face was found in its box": {"count": 1, "first": ["0.png"]}
    }


def test_images_that_the_detector_sees_poorly_are_all_kept(detector, fairface, tmp_path):
    for i, photo in enumerate(fairface[:24]):
        save(tmp_path / f"{i:02d}.png", ImageOps.invert(photo.convert("L")))
    assert len(prepared(tmp_path).train[0]) == 24


def test_unaligned_celeba_is_aligned_whatever_its_folder_is_called(detector, london, tmp_path):
    layouts.celeba(tmp_path / "source")
    shutil.rmtree(tmp_path / "source/Img")
    for i in range(layouts.COUNT):
        save(tmp_path / f"source/img_celeba/{i + 1:06d}.jpg", london[i])
    labels = str(tmp_path / "source/Anno/list_attr_celeba.txt")
    data = prepared(tmp_path / "source/img_celeba", labels=labels)
    np.testing.assert_array_equal(data.domain.template, TEMPLATE)
    assert worst_misplacement(detector, data) < 0.06


def aligned(detector, photos, template, size):
    arrays = map(np.asarray, photos)
    return np.stack([align(a, detector.largest(a).landmarks, template, size) for a in arrays])


def test_sface_matches_onnx_runtime(need, detector, london):
    import onnx
    import onnxruntime

    model = onnx.load(need(recognise.SFACE))
    del model.graph.input[1:]  # Unused weights that the file lists as inputs.
    session = onnxruntime.InferenceSession(model.SerializeToString())
    crops = aligned(detector, london[:3], recognise.LANDMARKS, 112).astype(np.float32)
    recogniser = recognise.Recogniser()
    for ours, crop in zip(jax.jit(recogniser.embed)(recogniser.weights, crops), crops, strict=True):
        (theirs,) = session.run(None, {"data": crop.transpose(2, 0, 1)[None]})[0]
        assert ours @ theirs / np.linalg.norm(theirs) > 0.9999


def test_sface_separates_people_in_a_models_frame(need, detector, london):
    need(recognise.SFACE)
    vectors = identities(TEMPLATE)(aligned(detector, london, TEMPLATE, 64))
    same = vectors[::2] @ vectors[1::2].T > recognise.SAME_PERSON
    assert same.diagonal().all()
    assert same[~np.eye(len(same), dtype=bool)].mean() < 0.05
