"""Categorical and continuous conditions, from a table to a model, and a seed as a person."""

import json

import jax
import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data.conditions import AGE, TOP, UNKNOWN, Group, Scale, Schema
from mmface_jax.data.findings import Findings
from mmface_jax.data.labels import read_labels, varying
from mmface_jax.data.pool import LabelPool
from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.evaluation.fidelity import accuracies
from mmface_jax.inference.projector import Projector
from mmface_jax.io import tables
from mmface_jax.methods.labels import label_loss

HAIR = Group("hair", ("black", "grey", "red"))
SCHEMA = Schema(("Beard",), (AGE, HAIR), (Scale("tone", 0, 1),))


def read(heading, cells, asked=""):
    lines = [f"file;{heading}", *(f"{i};{cell}" for i, cell in enumerate(cells))]
    table = tables.read_table("labels.csv", "\n".join(lines).encode(), ["file"])
    return read_labels(table, Options("", attributes=asked), ["file"], Findings())


def test_categories_ignore_case_and_spacing_and_none_is_one_of_them():
    schema, labels = read("glasses", ["Sun", "sun. ", "None", "half-rim", "Half_rim", "n/a"] * 5)
    assert schema.groups == (Group("glasses", ("half_rim", "none", "sun")),)
    assert labels[:6, 0].tolist() == [2, 2, 1, 0, 0, UNKNOWN]


def test_a_scale_has_a_round_range_that_a_wild_value_does_not_stretch():
    schema, labels = read("tone", [*("0,03", "0.5", "0.97") * 200, "999", ""])
    assert schema.scales == (Scale("tone", 0, 1),)
    assert labels[-5:, 0].tolist() == [3, 50, 97, TOP, UNKNOWN]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("race", "ab"),
        ("Race", "01"),
        ("Ethnic group", "ab"),
        ("kind", ["White", "East Asian"]),
        ("first_name", ["ann", "bo"]),
        ("who", ["Ann Lee", "Bo Kim"]),
        ("userID", "ab"),
        ("code", "234"),
        ("nose_x", ["1.5", "2.5"]),
    ],
)
def test_names_ids_and_race_are_conditions_only_when_asked_for(heading, cells):
    assert read(heading, [*cells] * 10)[0].fields == ()
    assert read(heading, [*cells] * 10, asked=heading)[0].fields == (heading,)


def test_bad_columns_are_refused_by_name():
    with pytest.raises(UserError, match=r"line 11.*tone is 'dark'"):
        read("tone", ["0.5"] * 9 + ["dark"])
    with pytest.raises(UserError, match=r"turn is '\(5.5\)'"):
        read("turn", ["5.5", "(5.5)"] * 9)
    with pytest.raises(UserError, match="'word' has 30 different values"):
        read("word", [f"w{i}" for i in range(30)], asked="word")


def test_a_rare_category_is_named():
    varying(*read("hair", ["black", "grey"] * 10 + ["blck"]), findings := Findings())
    assert findings.notes[0].endswith("typing errors: blck.")


def test_requests_and_their_encoding():
    row = SCHEMA.request("beard=no, Hair = GREY, tone=0.75", 45)
    assert (row == SCHEMA.request({"Beard": False, "hair": "grey", "tone": 0.75}, 45)).all()
    assert SCHEMA.describe(row) == {"Beard": 0, "age": "40-49", "hair": "grey", "tone": 0.75}
    code = SCHEMA.encode(row)
    assert code.tolist() == [-1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0.5]
    assert (SCHEMA.ordered(code)[7:] == code[7:]).all()  # Only ages have an order.


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        ("hair=green", "black, grey, red"),
        ("hair", "hair=VALUE"),
        ("hair=black,hair=red", "both hair=black and hair=red"),
        ("tone", "from 0 to 1"),
        ("tone=1.5", "from 0 to 1"),
        ("tone=nan", "from 0 to 1"),
        ("Beard=big", "True or False"),
        ("age=30", "as the age"),
    ],
)
def test_bad_requests(wish, message):
    with pytest.raises(UserError, match=message):
        SCHEMA.request(wish)


def test_labels_of_other_data_are_matched_by_their_values():
    other = Schema((), (Group("Hair", ("blue", "Red")),), (Scale("tone", 0, 0.5),))
    ours = SCHEMA.keeping({"hair", "tone"})
    labels = np.int8([[0, TOP], [1, 0], [UNKNOWN, UNKNOWN]])
    assert ours.converted(labels, other).tolist() == [[UNKNOWN, 50], [2, 0], [UNKNOWN, UNKNOWN]]
    with pytest.raises(UserError, match="other kinds"):
        ours.converted(labels, Schema(("hair", "tone")))


def test_the_loss_and_the_accuracies_cover_every_kind_and_skip_unknown_labels():
    labels = np.int8([[1, 2, 0, 100], [0, 3, 2, 25]])
    right = SCHEMA.encode(labels) * np.float32([*[30] * 10, 1])
    wrong = right[::-1]
    assert np.allclose(label_loss(SCHEMA, right, labels), 0, atol=1e-6)
    for column in range(4):
        one = np.where(np.arange(4) == column, labels, UNKNOWN)
        assert label_loss(SCHEMA, wrong, one).min() > 1
    wild = jax.grad(lambda x: label_loss(SCHEMA, x, labels).sum())(1000 * wrong)
    assert np.abs(wild).max() <= 1.001
    assert not label_loss(SCHEMA, wrong, np.full_like(labels, UNKNOWN)).any()
    for logits, expected in ((right, 1), (wrong, 0)):
        result = accuracies(SCHEMA, logits, labels, labels)
        assert result["hair"] == result["tone within 15%"] == result["age group"] == expected


def test_an_unpaired_image_is_matched_by_its_closest_scale():
    pool = LabelPool.of(SCHEMA, np.int8([[0, 1, 0, 10], [0, 1, 0, 80], [1, 1, 0, 70]]))
    assert pool.match(np.random.default_rng(0), np.int8([0, 1, 0, 70])) == 1


def test_a_mirrored_head_turns_the_other_way(mixed):
    data = Dataset(mixed / "data")
    assert data.domain.schema.scales[1] == Scale("head_turn", -30, 30)
    batch = Sampler(data, 64, seed=0, flip=True)(0, 8)
    slopes = batch.images[0][:, 4, -1, 0].astype(int) - batch.images[0][:, 4, 0, 0]
    assert np.corrcoef(slopes, batch.wanted[:, -1])[0, 1] > 0.99
    assert (batch.labels == batch.wanted[:, None]).all()


def test_a_model_learns_them(mixed, tmp_path):
    mmface_jax.load(mixed).export(tmp_path)
    model = mmface_jax.load(tmp_path)
    assert model.categories == {"hair": ["black", "grey", "red"]}
    assert model.scales == {"tone": (0, 1), "head_turn": (-30, 30)}

    def mean(wish):
        return model.generate(wish, count=32)["visible"].mean(0)

    assert np.abs(mean("hair=red")[0] - (250, 0, 0)).mean() < 40
    assert np.abs(mean("hair=grey")[0] - 200).mean() < 40
    assert [mean({"tone": x})[-1].mean() / 255 for x in (0.2, 0.8)] == pytest.approx(
        [0.2, 0.8], abs=0.15
    )
    left, right = (np.diff(mean({"head_turn": x})[4, [0, -1]].mean(-1)) for x in (-20, 20))
    assert left < -60 < 60 < right
    assert (np.diff(model.interpolate("tone", frames=4)["visible"][:, -1].mean((1, 2))) > 0).all()
    code = model.adjusted(0, {"hair": "red", "tone": 0.3})
    assert model.levels(code).items() >= {"hair": "red", "tone": 0.3}.items()


def test_the_encoder_reads_them_from_a_real_image(mixed):
    projector, part = Projector(mmface_jax.load(mixed)), Dataset(mixed / "data").train[0]
    logits = np.stack([projector.encode(x / 127.5 - 1)[1] for x in part.images(8, slice(30))])
    errors = np.abs(projector.likeliest_labels(logits) - part.labels[:30]).mean(0)
    assert errors[3] < 0.1 and errors[4] < 12


def test_the_commands_take_and_report_them(mixed, mmface, tmp_path):
    flags = "generate", "--model", mixed, "--out", tmp_path, "--json", "--attributes"
    status, _, said = mmface(*flags, "Beard,hair=red")
    assert status == 2 and "never have both 'Beard' and 'hair=red'" in said
    face = json.loads(mmface(*flags, "hair=red,tone=0.7")[1])["faces"][0]
    assert (face["hair"], face["tone"], face["Beard"]) == ("red", 0.7, 0)
    assert json.loads(mmface("info", mixed, "--json")[1])["tone"] == {"from": 0, "to": 1}


def test_a_seed_changes_only_in_what_the_request_rules_out():
    model = mmface_jax.load()
    column = model.schema.column
    people = model.draw(None, None, 200, 0)[1]
    for wish in ("Smiling", "no Smiling", "Eyeglasses"):
        changed = (model.draw(wish, None, 200, 0)[1] != people).any(0)
        assert np.flatnonzero(changed).tolist() == [column(wish.removeprefix("no "))]
    bearded = model.draw("Beard", None, 200, 0)[1]
    assert bearded[:, column("Male")].all()
    assert (bearded[:, column("age")] == people[:, column("age")].clip(1)).all()
    assert (bearded[:, column("Smiling")] == people[:, column("Smiling")]).all()


@pytest.mark.parametrize("seed", range(10))
def test_adapting_keeps_the_request_and_small_data_rules_nothing_out(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(SCHEMA.sizes, size=(30, 4), dtype=np.int8)
    pool, wanted = LabelPool.of(SCHEMA, labels), np.where(rng.random(4) < 0.5, labels[0], UNKNOWN)
    pool.require(wanted)
    assert (pool.adapt(labels[1], wanted) == np.where(wanted < 0, labels[1], wanted)).all()
