"""What users really bring."""

import csv
import datetime
import json

import numpy as np
import openpyxl
import pytest

from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data import summary
from mmface_jax.data.conditions import UNKNOWN
from mmface_jax.data.prepare import has_changed, prepare
from tests import layouts
from tests.builders import save, shade

CLEAN = "file,Smiling,Male,age\nim/0.png,1,0,25\nim/1.png,0,1,3-9\nim/2.png,1,1,70\n"
LABELS = [[1, 0, 1], [0, 1, 0], [1, 1, 5]]


@pytest.fixture
def folder(tmp_path):
    for i in range(3):
        save(tmp_path / f"faces/im/{i}.png", shade(10 * i))
    return tmp_path / "faces"


def read(folder, table=None, **options):
    if table is not None:
        (folder / "labels.csv").write_bytes(table.encode() if isinstance(table, str) else table)
    return prepare(
        Options(str(folder), align="no", **options), 8, folder.parent / "out", force=True
    )


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        '"' + CLEAN.strip().replace(",", '";"').replace("\n", '"\n"') + '"',
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My faces, labelled\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",0", ",\u22121"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("im/", "C:\\Users\\me\\faces\\im\\"),
        CLEAN.replace("im/", "").replace(".png", ""),
        CLEAN.replace(".png", ".PNG").replace("file,", "File Name,").replace("age", "AGE"),
        CLEAN.replace(",0", ",-1"),
        CLEAN.replace(",0", ",no").replace(",1", ",Yes"),
        CLEAN.replace(",0", ",FALSE").replace(",1", ",TRUE"),
        CLEAN.replace(",0", ",0.00E+00").replace(",1", ",+1"),
        CLEAN.replace(",0", ",0.0").replace(",1", ",1.0"),
        "file,Smiling,gender,age\nim/2.png,1,M,70\nim/0.png,1,female,25\nim/1.png,0,Male,3-9",
        CLEAN + "im/0.png,yes,0,26\nTotal,2,2,\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(folder, table):
    data = read(folder, table)
    assert data.domain.schema.fields == ("Smiling", "Male", "age")
    assert data.train[0].labels.tolist() == LABELS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("letter", "éèñåøÉü€")
def test_one_accent_in_a_file_name_is_read_in_any_of_excels_encodings(folder, encoding, letter):
    (folder / "im/1.png").rename(folder / f"im/1{letter}.png")
    table = CLEAN.replace("1.png", f"1{letter}.png").encode(encoding)
    assert read(folder, table).train[0].labels.tolist() == LABELS


def test_a_windows_path_names_the_labels(folder, monkeypatch):
    layouts.write(folder / "notes/all.csv", CLEAN)
    assert read(folder, labels="notes\\all.csv").train[0].labels.tolist() == LABELS
    monkeypatch.chdir(folder.parent)
    assert read(folder, labels=".\\faces\\notes\\all.csv").train[0].labels.tolist() == LABELS


def workbook(folder, *rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["file", "Smiling", "Male", "age"], *rows):
        sheet.append(row)
    book.save(folder / "labels.xlsx")


def test_xlsx(folder):
    workbook(folder, [0, True, 0, 25], ["1.png", False, 1, "3-9"], ["im/2.png", True, 1.0, 70])
    assert read(folder).train[0].labels.tolist() == LABELS
    workbook(folder, ["0.png", True, 0, datetime.date(2026, 9, 3)])
    with pytest.raises(UserError, match=r"line 2.*into a date"):
        read(folder)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("3-9", "03-Sep").replace("70", "Oct-19"), r"lines 3, 4.*into a date"),
        (CLEAN.replace("3-9", "9-Mar"), "into a date"),
        (CLEAN.replace("70", "700"), "line 4: age is '700'"),
        (CLEAN.replace("Male", "gender"), "which number is male"),
        (CLEAN.replace("2.png,1", "2.png,-1"), "no or unknown"),
        (CLEAN + "im/0.png,0,0,25\n", r"listed twice.*line 2.*line 5"),
        (CLEAN + "im/1.png,maybe,1,5\n", "line 5: Smiling is 'maybe'"),
        (CLEAN.replace(".png", "x.png"), "Only 0 of the 3 images"),
        (CLEAN.replace("file", "thing"), "no column that names the images"),
        (CLEAN.replace("Male", "smiling"), "two columns"),
        (CLEAN.replace("25", "25,5"), "5 cells under 4"),
        (b"file,Male\n\x81\x8d.png,1\n", "CSV UTF-8"),
        ("", "no column"),
        (CLEAN.replace(",25", ',"25'), "line 2.*quotes"),
        ("file,Male", "no rows"),
        ("file,modality\n0.png,../up\n", "short name"),
    ],
)
def test_an_unclear_table_gets_a_message_and_leaves_nothing(folder, table, message):
    with pytest.raises(UserError, match=message):
        read(folder, table)
    assert [path.name for path in folder.parent.iterdir()] == ["faces"]


def test_a_name_that_fits_two_images_is_refused(folder):
    save(folder / "other/0.png", shade(99))
    with pytest.raises(UserError, match=r"could be im/0\.png or other/0\.png"):
        read(folder, CLEAN.replace("im/", ""))


def test_a_row_for_a_missing_file_does_not_label_its_namesake(folder):
    (folder / "im/2.png").rename(folder / "2.png")
    assert len(read(folder, CLEAN).train[0]) == 2


def reds(part):
    return part.images(8)[:, 0, 0, 0].tolist()


def two_folders(root, *names):
    for i, name in enumerate(f"{folder}/{n}.png" for folder in names for n in range(2)):
        save(root / name, shade(i))
    return root


@pytest.mark.parametrize("options", [{}, {"modalities": "visible,Near IR"}])
def test_a_modality_column_chooses_among_namesakes(tmp_path, options):
    table = "file,modality\n0.png,visible\n1.png,visible\n1.png,near_ir"
    data = read(two_folders(tmp_path / "faces", "visible", "Near IR"), table, **options)
    assert [reds(part) for part in data.train] == [[0, 1], [3]]
    assert data.train[0].subjects[1] == data.train[1].subjects[0]


def test_a_row_per_person_reaches_into_sub_folders(tmp_path):
    data = read(two_folders(tmp_path / "faces", "007/2019", "ben"), "identity,Male\n7,0\nBen,1")
    assert data.train[0].labels.ravel().tolist() == [0, 0, 1, 1]


def test_train_and_test_folders_are_the_split(tmp_path):
    root = two_folders(tmp_path / "faces", "train", "test")
    assert reds(read(root).test[0]) == [2, 3]
    layouts.write(root / "train.csv", "file,Male", "0.png,0", "1.png,1")
    layouts.write(root / "test.csv", "file,Male", "0.png,1")
    assert reds(read(root).test[0]) == [2]
    layouts.write(root / "test.csv", "file,sex", "0.png,M")
    data = read(root)
    assert reds(data.train[0]) == [0, 1]
    assert "test.csv lacks these columns" in summary.describe(data)


def test_an_empty_cell_is_unknown_and_the_rest_is_kept(folder):
    labels = read(folder, CLEAN.replace("2.png,1,1,70", "2.png,,1")).train[0].labels
    assert labels[2].tolist() == [UNKNOWN, 1, UNKNOWN]


def test_junk_is_ignored_and_everything_skipped_is_named(folder, mmface):
    for junk in ("Thumbs.db", "im/.DS_Store", "im/._0.png", "__MACOSX/im/1.png"):
        layouts.write(folder / junk, "junk")
    (folder / "im/1.png").write_bytes((folder / "im/1.png").read_bytes()[:50])
    save(folder / "=cmd().png", shade(0))
    layouts.write(folder / "labels.csv", CLEAN + "im/9.png,1,1,1\nim/0.png,1,0,25")
    out = folder.parent / "out"
    status, output, _ = mmface("prepare", folder, "--resolution=8", "--align=no", "--out", out)
    assert (status, "im/1.png" in output) == (1, True)
    skipped = dict(csv.reader((out / "skipped.csv").read_text().splitlines()))
    assert skipped.keys() == {"file", "im/9.png", "'=cmd().png", "im/0.png", "im/1.png"}
    part = read(folder).train[0]
    assert (part.images(8)[:, 0, 0, 0].tolist(), part.labels[:, 1:].tolist()) == (
        [0, 20],
        [[1], [5]],
    )


def test_what_cannot_be_learned_is_said_before_training(folder, mmface, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mmface_jax.training.loop.Trainer.train", stop)
    layouts.write(
        folder / "labels.csv", "file,Smiling,Hat,age,note", "0,1,0,20,a", "1,0,0,45,b", "2,0,0,45,c"
    )
    flags = "--config.data.align=no", "--config.score.metric=none", f"--config.data.path={folder}"
    status, _, said = mmface("train", "--config=custom", f"--workdir={folder / 'run'}", *flags)
    assert status == 130
    for remark in (
        "left out: Hat",
        "aged 0-18, 30-39, 50-59, 60+",
        "fewer than a batch",
        "lists them: note",
    ):
        assert remark in said


def test_mixed_shapes_are_cropped_and_never_stretched(folder):
    for i, shape in enumerate([(40, 120), (200, 64), (9, 9)]):
        pixels = np.zeros((*shape, 3), np.uint8)
        y, x = np.indices(shape) + 0.5 - np.divide(shape, 2)[:, None, None]
        pixels[np.maximum(abs(y), abs(x)) < min(shape) / 4] = 255
        save(folder / f"im/{i}.png", pixels)
    for image in read(folder, CLEAN).train[0].images(8)[..., 0] > 127:
        assert image.any(0).sum() == image.any(1).sum() == 4


def test_one_colour_image_among_grey_ones_keeps_its_colour(folder):
    for i in range(2):
        save(folder / f"im/{i}.png", np.full((16, 16), 77, np.uint8))
    assert read(folder, CLEAN).train[0].images(8)[:, 0, 0].tolist() == [
        [77] * 3,
        [77] * 3,
        [20, 90, 200],
    ]


def test_sixteen_bit_contrast_is_kept_by_one_recorded_mapping(tmp_path):
    layouts.three_modalities(tmp_path / "source")
    part = read(tmp_path / "source", modalities="visible,simulated").train[1]
    assert part.modality.window == ((7000, 7095),)
    expected = (20 * np.arange(5) + 7.5) * 255 / 95
    np.testing.assert_allclose(part.images(8).mean((1, 2, 3)), expected, atol=1)


def test_a_changed_source_is_noticed_and_only_force_replaces_the_result(folder):
    data, options = read(folder, CLEAN), Options(str(folder), align="no")
    assert not has_changed(data)
    assert prepare(options, 8, data.folder).manifest == data.manifest
    save(folder / "im/0.png", shade(200))
    assert has_changed(data)
    with pytest.raises(UserError, match="--force"):
        prepare(options, 8, data.folder)
    assert read(folder).train[0].images(8)[0, 0, 0, 0] == 200


def test_force_never_removes_the_users_files(folder):
    out = read(folder, CLEAN).folder
    layouts.write(out / ".git/HEAD", "mine")
    for target in (out, folder):
        with pytest.raises(UserError, match="not prepared data"):
            prepare(Options(str(folder), align="no"), 8, target, force=True)


def test_an_interrupted_prepare_leaves_the_earlier_result(folder, monkeypatch):
    before = json.dumps(read(folder, CLEAN).manifest)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(summary, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        read(folder, CLEAN.replace("25", "55"))
    assert sorted(path.name for path in folder.parent.iterdir()) == ["faces", "out"]
    assert json.dumps(json.loads((folder.parent / "out/prepared.json").read_text())) == before
