"""Which modality and split an image belongs to, and whether that modality is grey."""

import cv2
import numpy as np
import pytest

from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.data.prepare import Source, prepare
from tests.builders import save, shade

PRETRAINED = Domain(Schema(), (Modality("visible", 3), Modality("sketch", 1, None, "visible")))


def drawing(tint=(0, 0, 0)):
    """Dark lines on paper, from whose channels `tint` is subtracted."""
    grey = np.full((16, 16, 1), 250)
    grey[::8] = 40
    return (grey - np.multiply(tint, grey / 250)).astype(np.uint8)


def fill(root, folders, count=8):
    for folder, pixels in folders.items():
        for i in range(count):
            save(root / "source" / folder / f"{i}.png", pixels)


def read(root, **options):
    options = Options(str(root / "source"), align="no", test_fraction=0, **options)
    return prepare(options, 8, root / "out", force=True)


def sizes(data):
    pairs = zip(data.train, data.test, strict=True)
    return {train.modality.name: (len(train), len(test)) for train, test in pairs}


@pytest.mark.parametrize(
    "folders",
    [
        ("Training photo", "Training sketch", "Testing photo", "Testing sketch"),
        ("train/photos", "train/sketches", "val/photos", "val/sketches"),
        ("photo_train", "sketch_train", "photo_test", "sketch_test"),
        ("my test/TrainRGB", "my test/TrainSketch", "my test/TestRGB", "my test/TestSketch"),
    ],
)
def test_modality_and_split_are_read_from_folder_names(folders, tmp_path):
    fill(tmp_path, dict(zip(folders[:2], (shade(0), drawing()), strict=True)), 3)
    fill(tmp_path, dict(zip(folders[2:], (shade(0), drawing()), strict=True)), 2)
    data = read(tmp_path)
    assert data.domain.modalities == (Modality("visible", 3), Modality("sketch", 1))
    assert sizes(data) == {"visible": (3, 2), "sketch": (3, 2)}
    assert data.train[0].subjects.tolist() == data.train[1].subjects.tolist()
    assert not {*data.train[0].subjects} & {*data.test[0].subjects}


def test_cufs_photos_are_paired_with_their_sketches(tmp_path):
    for name in ("f-005-01", "m-005-01", "m1-005-01"):
        save(tmp_path / f"source/Training photo/{name}.jpg", shade(0))
    for name in ("F2-005-01-sz1", "M2-005-01-sz1", "m1-005-01-sz1"):
        save(tmp_path / f"source/Training sketch/{name}.jpg", drawing())
    photos, sketches = read(tmp_path).train
    assert photos.subjects.tolist() == sketches.subjects.tolist() == [0, 1, 2]


def test_a_persons_name_is_not_a_split(tmp_path):
    fill(tmp_path, {"Val_Kilmer": shade(0), "Anna Sketch": shade(0), "Photo Booth": shade(0)})
    assert sizes(read(tmp_path))["visible"] == (24, 0)


def test_a_mixture_that_the_names_do_not_settle_is_refused_with_the_flag_to_pass(tmp_path):
    fill(tmp_path, {"trainA": shade(0), "trainB": drawing(), "testA": shade(0), "testB": drawing()})
    with pytest.raises(UserError, match=r"drawings in trainB.*--modalities a,b.*ies visible"):
        read(tmp_path)
    assert sizes(read(tmp_path, modalities="a,b")) == {"a": (8, 8), "b": (8, 8)}
    assert sizes(read(tmp_path, modalities="visible"))["visible"] == (16, 16)


def test_many_images_outside_the_modalities_folders_are_refused(tmp_path):
    fill(tmp_path, {"photos": shade(0), "sketches": drawing(), "more": shade(0)})
    with pytest.raises(UserError, match=r"8 images in neither.*--modalities sketch,visible"):
        read(tmp_path)
    assert sizes(read(tmp_path, modalities="visible,sketch")).keys() == {"visible", "sketch"}


def test_a_faint_tint_is_grey(tmp_path):
    fill(tmp_path, {"visible": shade(0), "sketch": drawing()})
    save(tmp_path / "source/sketch/0.png", drawing((0, 4, 12)))
    assert read(tmp_path, modalities="visible,sketch").domain.modalities[1].channels == 1


@pytest.mark.parametrize("odd", [shade(0), np.arange(256, dtype=np.uint16).reshape(16, 16)])
def test_test_images_decide_neither_colour_nor_depth(odd, tmp_path):
    fill(tmp_path, {"train": drawing(), "test": odd})
    data = read(tmp_path)
    assert (data.domain.modalities[0], len(data.test[0])) == (Modality("visible", 1), 8)


@pytest.mark.parametrize(("scan", "channels"), [(drawing((0, 15, 45)), 1), (shade(0), 3)])
def test_a_pretrained_grey_modality_stays_grey_unless_it_is_in_colour(scan, channels, tmp_path):
    fill(tmp_path, {"visible": shade(0), "sketch": scan})
    source = Source(Options(str(tmp_path / "source"), modalities="visible,sketch", align="no"))
    (tmp_path / "out").mkdir()
    data = source.write(tmp_path / "out", 8, PRETRAINED)
    assert data.domain.modalities[1] == Modality("sketch", channels, derived_from=None)


def test_twelve_bit_colour_keeps_its_brightness_and_hue(tmp_path):
    (tmp_path / "source").mkdir()
    picture = shade(120)
    picture[:2], picture[-2:] = 0, 255
    cv2.imwrite(str(tmp_path / "source/0.png"), picture[..., ::-1] * np.uint16(16))
    part = read(tmp_path).train[0]
    assert part.modality.window == ((0, 4080),)
    assert part.images(8)[0, 4, 4].tolist() == [120, 90, 200]
