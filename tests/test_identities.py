"""`mmface identities`: distinct people who stay themselves, in a set that can be read back."""

import csv
import dataclasses
import shutil

import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data.conditions import AGE, Group, Scale, Schema
from mmface_jax.data.pool import LabelPool
from mmface_jax.data.prepare import prepare
from mmface_jax.evaluation import features
from mmface_jax.faces.recognise import SFACE
from mmface_jax.inference.portrait import read
from mmface_jax.io import images
from mmface_jax.nn.variables import to_arrays
from mmface_jax.pipeline.identities import build, poses, search
from mmface_jax.pipeline.identities.grid import build_grid, draw_labels
from tests.builders import random_state

REQUEST = {"people": 3, "vary": ["age=25,65", "Smiling"], "attributes": "no Eyeglasses", "seed": 4}


@pytest.fixture(scope="module")
def model():
    return mmface_jax.load()


@pytest.fixture(scope="module")
def written(model, need, tmp_path_factory):
    """A small set. The tests that use it share its poses, which take most of the time."""
    need(SFACE)
    found = poses.Poses(model, build_grid(model, REQUEST["vary"], None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "Poses", lambda *_: found)
        mmface_jax.identities(out := tmp_path_factory.mktemp("set"), **REQUEST)
        yield out


@pytest.fixture(scope="module")
def embed(model):
    extract = features.identities(np.array(model.file.domain.template))
    return lambda paths: extract(np.stack([read(path) for path in sorted(paths)]))


@pytest.fixture(scope="module")
def rich(model):
    """An untrained model with every kind of condition."""
    scales = Scale("skin_tone", 0, 1), Scale("yaw", -40, 40)
    schema = Schema(("Male",), (AGE, Group("hair", ("black", "blond", "grey"))), scales)
    labels = np.random.default_rng(0).integers(schema.sizes, size=(500, 5), dtype=np.int8)
    file = dataclasses.replace(
        model.file,
        config=model.file.config | {"width": 0.01, "latent_size": 8, "start_resolution": 8},
        domain=dataclasses.replace(model.file.domain, schema=schema),
        pool=LabelPool.of(schema, labels),
        resolution=8,
    )
    variables = random_state(mmface_jax.Model(file).method).networks["generator"]
    return mmface_jax.Model(dataclasses.replace(file, arrays=to_arrays(variables)))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_prepare_reads_the_set_back(model, written, tmp_path):
    assert sorted(p.name for p in written.iterdir()) == [
        "0000", "0001", "0002", "labels.csv", "report.html",
    ]  # fmt: skip
    with (written / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 3 * 4 * len(model.modalities)
    for row in rows:
        code = mmface_jax.Code.read(written / row["file"])
        assert {k: str(v) for k, v in model.schema.describe(code.labels).items()}.items() <= (
            row.items()
        )
        assert images.has_mark(written / row["file"], "Description")
    assert len({(row["identity"], row["age"], row["Smiling"]) for row in rows}) == 12
    assert len({(row["identity"], row["Male"], row["Eyeglasses"]) for row in rows}) == 3
    data = prepare(Options(str(written), align="no", test_fraction=0), 16, tmp_path / "data")
    assert {*data.domain.names} == {*model.modalities}
    assert {"Smiling", "age"} <= {*data.domain.schema.fields} <= {*model.schema.fields}
    assert [np.unique(p.subjects, return_counts=True)[1].tolist() for p in data.train] == [
        [4, 4, 4]
    ] * len(model.modalities)


def test_each_face_looks_like_its_person_and_no_other(written, embed):
    faces = embed(written.glob("*/*_visible.png")).reshape(3, 4, -1)
    alike, own = np.einsum("pfe,qe->pqf", faces, faces[:, 0]), np.eye(3, dtype=bool)
    assert alike[own][:, 1:].min() > search.SAME
    assert alike[own][:, 1:].mean() > 0.75
    assert alike[~own].max() < search.SAME


def test_a_pose_changes_mostly_what_a_mirror_would(model, written):
    found = search.Poses()
    latents, conditions = model.inputs(count=4)
    turn = np.float32([[-1], [1]]) * np.eye(found.size)[0]
    inputs = np.concatenate([found.latents(z, turn) for z in latents]), conditions.repeat(2, axis=0)
    faces = model.render(*inputs)["visible"].astype(float)
    change = (faces[::2] - faces[1::2]).mean((0, 3))
    assert np.abs(change - change[:, ::-1]).mean() > 2 * np.abs(change + change[:, ::-1]).mean() > 0


def test_nobody_looks_like_a_face_in_the_data(model, written, embed, tmp_path):
    """The same seed would give the same person again."""
    data = tmp_path / "data"
    prepare(Options(str(written), align="no"), model.resolution, data)
    figures = mmface_jax.identities(tmp_path / "set", **REQUEST | {"people": 1}, data=data)
    assert figures["real_faces"] == 12
    assert figures["lookalikes"] > 0
    new, old = (embed(folder.glob("*/*_visible.png")) for folder in (tmp_path / "set", written))
    assert (new @ old.T).max() < search.SAME


def test_a_stopped_command_resumes_to_the_same_files(written, tmp_path, monkeypatch):
    def save(out, model, index, person, original=build._save):
        original(out, model, index, person)
        saved.append(index)
        if saved == [0, 1, 2]:
            raise KeyboardInterrupt

    saved = []
    monkeypatch.setattr(build, "_save", save)
    with pytest.raises(KeyboardInterrupt):
        mmface_jax.identities(tmp_path, **REQUEST)
    with (tmp_path / build.JOURNAL).open("ab") as file:
        file.write(b"half a record")
    with pytest.raises(UserError, match="begun with other options"):
        mmface_jax.identities(tmp_path, **REQUEST | {"seed": 5})
    mmface_jax.identities(tmp_path, **REQUEST)
    assert saved == [0, 1, 2, 2]
    assert contents(tmp_path) == contents(written)


def test_only_force_replaces_a_set_and_it_removes_nothing(mmface, written, tmp_path):
    out = shutil.copytree(written, tmp_path / "set")
    status, _, message = mmface("identities", "--people=1", "--out", out)
    assert (status, "--force" in message, contents(out)) == (2, True, contents(written))
    status, text, message = mmface("identities", "--people=1", "--out", out, "--force")
    assert (status, "Wrote 1 " in text, "from an earlier set" in message) == (0, True, True)
    assert contents(out).keys() == contents(written).keys()
    assert "0001/" not in (out / "labels.csv").read_text()


@pytest.mark.parametrize(("limit", "value", "kept"), [("DISTINCT", 1e-9, 1), ("SAME", 0.999, 0)])
def test_a_model_that_runs_out_says_so(written, tmp_path, monkeypatch, limit, value, kept):
    for name, setting in {limit: value, "_ROUNDS": 1, "_DRAWS": 1}.items():
        monkeypatch.setattr(search, name, setting)
    with pytest.raises(UserError, match=f"only {kept} of 3 people"):
        mmface_jax.identities(tmp_path / "set", **REQUEST)
    assert len([*tmp_path.glob("set/0*")]) == len([*tmp_path.glob("*/labels.csv")]) == kept
    assert (tmp_path / "set").exists() == bool(kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"people": 0}, "people must be from 1"),
        ({"people": 10**9}, "people must be from 1"),
        ({"seed": -1}, "negative"),
        ({"vary": ["Wings"]}, "no 'Wings' condition"),
        ({"vary": ["age=old"]}, "not an age"),
        ({"vary": ["age=21,25"]}, "21 and 25 are both"),
        ({"vary": ["Smiling=maybe"]}, "True or False"),
        ({"vary": ["Smiling", "smiling"]}, "twice"),
        ({"vary": "Smiling", "attributes": "Smiling"}, "twice"),
        ({"data": "no such folder"}, "no such folder"),
    ],
)
def test_a_bad_request_leaves_nothing(model, need, tmp_path, options, message):
    need(SFACE)
    with pytest.raises(UserError, match=message):
        mmface_jax.identities(tmp_path / "set", model=model, **options)
    assert not [*tmp_path.iterdir()]


def test_categories_and_scales_vary_and_the_reference_is_in_the_middle(rich):
    def shown(vary):
        labels = draw_labels(rich, build_grid(rich, vary, "Male"), np.random.default_rng(0))
        return [(row["hair"], row["skin_tone"]) for row in map(rich.schema.describe, labels)]

    cells = shown(["hair", "skin_tone=0.2,0.8"])
    assert cells[0] == ("blond", 0.2)
    assert sorted(cells) == [(h, s) for h in ("black", "blond", "grey") for s in (0.2, 0.8)]
    assert shown({"hair": ["black", "blond", "grey"], "skin_tone": [0.2, 0.8]}) == cells
    assert [tone for _, tone in shown("skin_tone")] == pytest.approx([0.5, 0.1, 0.9], abs=0.07)
    with pytest.raises(UserError, match="the most is 256"):
        shown(["hair", "age", "yaw=" + ",".join(map(str, range(0, 40, 2)))])


@pytest.mark.parametrize(("attributes", "turns"), [(None, [0, 23]), ("yaw=8", [8, 8])])
def test_a_yaw_condition_is_part_of_the_pose_unless_it_is_given(rich, attributes, turns):
    grid = build_grid(rich, "Male", attributes)
    found, labels = poses.Poses(rich, grid), draw_labels(rich, grid, np.random.default_rng(0))
    turned = found.labels(labels, np.repeat([[0.0], [1.0]], found.size, axis=1))
    assert [rich.schema.describe(row)["yaw"] for row in turned] == pytest.approx(turns, abs=3)


def test_nobody_gets_a_label_that_one_of_their_faces_rules_out(model):
    grid, male = build_grid(model, "Beard", None), model.schema.column("Male")
    rngs = map(np.random.default_rng, range(20))
    assert all(draw_labels(model, grid, rng)[:, male].all() for rng in rngs)
