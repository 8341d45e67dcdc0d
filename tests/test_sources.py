import shutil
import socket
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data import summary
from mmface_jax.data.conditions import UNKNOWN
from mmface_jax.data.findings import Findings
from mmface_jax.data.prepare import prepare
from mmface_jax.data.sources import read_source
from mmface_jax.data.sources.listing import Request
from mmface_jax.data.tree import Tree
from tests import layouts
from tests.builders import save, shade, tiny_config

SOURCES = {
    layouts.plain: "a folder",
    layouts.zipped: "a folder",
    layouts.celeba: "CelebA",
    layouts.celeba_as_downloaded: "CelebA",
    layouts.celeba_from_kaggle: "CelebA",
    layouts.celeba_hq: "CelebA-HQ",
    layouts.celeba_hq_from_one: "CelebA-HQ",
    layouts.celeba_hq_by_mapping: "CelebA-HQ",
    layouts.tfds_array_record: "TFDS shades",
    layouts.tfds_tfrecord: "TFDS shades",
    layouts.casia: "CASIA NIR-VIS 2.0",
    layouts.casia_by_image: "CASIA NIR-VIS 2.0",
    layouts.arl: "ARL polarimetric",
    layouts.imdb_wiki: "IMDB-WIKI",
    layouts.wiki_tar: "IMDB-WIKI",
    layouts.folder_of_tars: "IMDB-WIKI",
    layouts.imdb_clean: "IMDB-Clean",
    layouts.utkface: "UTKFace",
    layouts.fairface: "FairFace",
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection."))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def prepared(layout, folder, **options):
    source = layout(folder / "source") or folder / "source"
    return prepare(Options(str(source), **{"align": "no", **options}), 8, folder / "out")


def numbers(part):
    return np.rint(part.images(8)[:, 4, 4, 0] / 10).astype(int)


def labels_by_number(data, field):
    column = data.domain.schema.column(field)
    return dict(zip(numbers(data.train[0]), data.train[0].labels[:, column], strict=True))


@pytest.mark.parametrize("layout", SOURCES, ids=lambda layout: layout.__name__)
def test_each_layout_is_recognised_and_every_label_stays_with_its_image(layout, tmp_path):
    data = prepared(layout, tmp_path)
    assert data.manifest["layout"] == SOURCES[layout]
    assert {*numbers(data.train[0]), *numbers(data.test[0])} >= set(range(layouts.COUNT))
    schema = data.domain.schema
    for part in (p for p in (*data.train, *data.test) if not p.modality.derived_from):
        for name, rule in (("Male", layouts.male), ("Smiling", layouts.smiling)):
            if name == "Male" or name in schema.fields:
                labels = part.labels[:, schema.column(name)]
                assert ((labels == rule(numbers(part))) | (labels == UNKNOWN)).all()
                assert (labels == UNKNOWN).sum() <= 1
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize(
    ("layout", "config", "changes"),
    [
        (layouts.celeba_hq, "celeba_hq", {}),
        (layouts.casia, "casia_nir_vis", {}),
        (layouts.arl, "arl", {}),
        (layouts.three_modalities, "custom", {"data.modalities": "visible,nir,simulated"}),
        *((layout, "custom", {"data.attributes": "Male", "data.age": False}) for layout in (
            layouts.zipped, layouts.celeba, layouts.tfds_array_record, layouts.tfds_tfrecord,
            layouts.imdb_wiki, layouts.imdb_clean, layouts.utkface, layouts.fairface,
        )),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)  # fmt: skip
def test_each_source_trains(layout, config, changes, tmp_path):
    source = layout(tmp_path / "source") or tmp_path / "source"
    mmface_jax.train(
        tiny_config(source, config, resolution=4, steps=2, **changes), tmp_path / "run"
    )
    faces = mmface_jax.load(tmp_path / "run").generate("Male", count=9)
    expected = {
        layouts.casia: {"visible": 3, "nir": 1},
        layouts.arl: {"visible": 3, "polarimetric": 3, "s0": 1},
        layouts.three_modalities: {"visible": 3, "nir": 1, "simulated": 1},
    }.get(layout, {"visible": 3, "sketch": 1})
    assert {name: images.shape[-1] for name, images in faces.items()} == expected


def test_a_folder_without_labels_trains_without_conditions(tmp_path):
    layouts.plain(tmp_path / "source")
    (tmp_path / "source/labels.csv").unlink()
    mmface_jax.train(tiny_config(tmp_path / "source", resolution=4, steps=2), tmp_path / "run")
    assert mmface_jax.load(tmp_path / "run").generate(count=9).details[1] == {"seed": 1}


@pytest.mark.parametrize(
    ("layout", "held_out"),
    [
        (layouts.celeba, {7}),
        (layouts.celeba_as_downloaded, {7}),
        (layouts.fairface, {6, 7}),
        (layouts.imdb_clean, {6, 7}),
        (layouts.tfds_tfrecord, {8, 9}),
    ],
)
def test_a_sources_own_split_is_kept(layout, held_out, tmp_path):
    assert set(numbers(prepared(layout, tmp_path, test_fraction=0.5).test[0])) == held_out


@pytest.mark.parametrize(
    ("layout", "options"),
    [(layouts.casia, {}), (layouts.three_modalities, {"modalities": "visible,nir"})],
)
def test_a_made_split_has_no_person_on_both_sides(layout, options, tmp_path):
    data = prepared(layout, tmp_path, test_fraction=0.3, **options)
    train, test = ({n for part in side for n in numbers(part)} for side in (data.train, data.test))
    assert len(test) == 2
    assert not train & test
    again = prepared(layout, tmp_path / "elsewhere", test_fraction=0.3, **options)
    assert again.fingerprint() == data.fingerprint()


def test_arl_stacks_the_stokes_images(tmp_path):
    data = prepared(layouts.arl, tmp_path)
    assert data.train[1].images(8)[3, 0, 0].tolist() == [30, 31, 32]


def test_imdb_wiki_is_filtered_and_dated_on_1_july(tmp_path):
    data = prepared(layouts.imdb_wiki, tmp_path)
    assert labels_by_number(data, "age") == {i: i % 2 for i in range(8)}
    assert labels_by_number(data, "Male")[0] == UNKNOWN
    assert [found["count"] for found in summary.read(data)["skipped"].values()] == [2, 1, 1]


def test_a_utkface_name_with_a_field_missing_keeps_its_age(tmp_path):
    data = prepared(layouts.utkface, tmp_path)
    assert (labels_by_number(data, "age")[8], labels_by_number(data, "Male")[8]) == (5, UNKNOWN)


def test_fairfaces_bookkeeping_is_not_an_attribute(tmp_path):
    data = prepared(layouts.fairface, tmp_path)
    assert data.domain.schema.fields == ("Male", "age")
    assert [labels_by_number(data, "age")[i] for i in range(4)] == [0, 0, 1, 5]


def test_tfds_takes_a_label_table_and_notices_a_cut_file(tmp_path):
    layouts.write(tmp_path / "t.csv", "file,Tall", *(f"{i}.png,{i > 4}" for i in range(10)))
    data = prepared(layouts.tfds_tfrecord, tmp_path, labels=str(tmp_path / "t.csv"))
    assert labels_by_number(data, "Tall") == {i: i > 4 for i in range(8)}
    shard = next(tmp_path.rglob("*train.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:-40])
    with pytest.raises(UserError, match="7 of its 8"):
        prepare(Options(str(tmp_path / "source")), 8, tmp_path / "cut")


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("../up.png", 1, "outside"),
        ("/etc/a.png", 1, "outside"),
        ("C:\\a.png", 1, "outside"),
        ("a.png", 2**27, "expands"),
    ],
)
def test_a_dangerous_zip_is_refused(tmp_path, name, size, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo(name), bytes(size), zipfile.ZIP_DEFLATED)
    with pytest.raises(UserError, match=message):
        prepare(Options(str(tmp_path / "a.zip")), 8, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize(
    ("layout", "source", "labels"),
    [
        (layouts.celeba, "Img/img_align_celeba", "Anno/list_attr_celeba.txt"),
        (layouts.celeba_as_downloaded, "Img/img_align_celeba.zip", "Anno/list_attr_celeba.txt"),
        (layouts.celeba, "Img", "mine.csv"),
    ],
)
def test_celebas_split_is_found_outside_the_images(layout, source, labels, tmp_path):
    layout(tmp_path)
    layouts.write(tmp_path / "mine.csv", "file,Tall", *(f"{i:06d},{i % 2}" for i in range(1, 9)))
    options = Options(str(tmp_path / source), str(tmp_path / labels), align="no")
    assert set(numbers(prepare(options, 8, tmp_path / "out").test[0])) == {7}


def test_a_missing_official_split_is_reported(tmp_path):
    data = prepared(layouts.celeba_from_kaggle, tmp_path)
    assert "official split is not used" in summary.describe(data)


@pytest.mark.parametrize(
    ("box", "shape", "folder", "boxed"),
    [
        ((60, 50, 100, 90), (150, 120), "wiki_crop", True),
        ((60, 50, 100, 90), (72, 72), "photos", False),
        ((10, 10, 50, 50), (72, 72), "photos", False),
    ],
)
def test_imdb_wikis_boxes_apply_only_to_full_photos(box, shape, folder, boxed, tmp_path):
    layouts.imdb_wiki(tmp_path, box)
    for path in tmp_path.rglob("*.jpg"):
        save(path, shade(0, shape))
    (tmp_path / "wiki_crop").rename(tmp_path / folder)
    listing = read_source(Request(Tree(tmp_path), Options(str(tmp_path)), Findings()))
    assert [bool(cell) for cell in listing.table.get("x_min") or [""] * 8] == [boxed] * 8


def test_imdb_cleans_gender_u_is_unknown(tmp_path):
    def with_unknown(root):
        layouts.imdb_clean(root)
        table = root / "imdb_train_new_1024.csv"
        table.write_text(table.read_text().replace("20,F", "20,U"))

    assert labels_by_number(prepared(with_unknown, tmp_path), "Male")[0] == UNKNOWN


@pytest.mark.parametrize("size", [700, 2048, 5000])
def test_a_cut_tar_is_refused(size, tmp_path):
    with open(layouts.wiki_tar(tmp_path), "r+b") as file:
        file.truncate(size)
    with pytest.raises(UserError, match=r"wiki_crop\.tar is not a complete.*Download it again"):
        prepare(Options(str(tmp_path)), 8, tmp_path / "out")


def test_a_tar_that_points_outside_its_folder_is_refused(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../up.png"))
    with pytest.raises(UserError, match="points outside"):
        prepare(Options(str(tmp_path / "a.tar")), 8, tmp_path / "out")


@pytest.mark.parametrize("source", ["downloads", "downloads/wiki.tar.gz"])
def test_a_compressed_tar_gets_a_hint(source, tmp_path):
    layouts.imdb_wiki(tmp_path / "unpacked")
    shutil.make_archive(tmp_path / "downloads/wiki", "gztar", tmp_path / "unpacked")
    with pytest.raises(UserError, match=r"Unpack (it|wiki\.tar\.gz), and give the folder"):
        prepare(Options(str(tmp_path / source)), 8, tmp_path / "out")
