import numpy as np
import pytest

from mmface_jax.data.conditions import AGE, UNKNOWN, Schema, age_group
from mmface_jax.data.pool import LabelPool
from mmface_jax.errors import UserError

SCHEMA = Schema(("Male", "Mouth_Open", "No_Beard"), (AGE,))


@pytest.mark.parametrize(
    ("age", "group"),
    [
        (0, "0-18"),
        (18.9, "0-18"),
        (19, "19-29"),
        ("45", "40-49"),
        ("10-19", "0-18"),
        ("20-29", "19-29"),
        ("more than 70", "60+"),
        ("70+", "60+"),
        *zip(AGE.values, AGE.values, strict=True),
    ],
)
def test_ages(age, group):
    assert AGE.values[age_group(age)] == group


@pytest.mark.parametrize("age", [-1, 200, "old", "40-30", float("nan"), ""])
def test_what_is_not_an_age(age):
    with pytest.raises(UserError, match="not an age"):
        age_group(age)


def test_a_request_for_a_range_of_several_groups_is_refused():
    schema = Schema((), (AGE,))
    assert [schema.request(None, age)[0] for age in (*AGE.values, "32-35")] == [*range(6), 2]
    with pytest.raises(UserError, match="spans several"):
        schema.request(None, "30-60")


def test_requests_ignore_case_spaces_and_underscores():
    assert SCHEMA.request("no MALE, mouth open,no beard", 45).tolist() == [0, 1, 1, 3]
    assert SCHEMA.request({"mouthopen": False}).tolist() == [UNKNOWN, 0, UNKNOWN, UNKNOWN]
    assert SCHEMA.request("no No_Beard")[2] == 0


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        ("Hat", "Male, Mouth_Open, No_Beard"),
        ("Male,no Male", "both"),
        ({"Male": "no"}, "True or False"),
    ],
)
def test_bad_requests(wish, message):
    with pytest.raises(UserError, match=message):
        SCHEMA.request(wish)


def test_encoding():
    assert SCHEMA.encode(np.int8([[1, 0, 1, 2]])).tolist() == [[1, -1, 1, 0, 0, 1, 0, 0, 0]]


def test_unstated_labels_follow_the_rows_that_agree():
    pool, rng = (
        LabelPool(
            Schema(("Male", "Beard")), np.int8([[0, 0], [1, 0], [1, 1]]), np.array([50, 30, 10])
        ),
        np.random.default_rng(0),
    )
    assert all(pool.complete(rng, np.int8([UNKNOWN, 1]))[0] == 1 for _ in range(50))
    beards = [pool.complete(rng, np.int8([1, UNKNOWN]))[1] for _ in range(2000)]
    assert np.mean(beards) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("seed", range(20))
def test_completion_keeps_what_was_asked_and_leaves_nothing_unknown(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, [2, 2, 2, 6], (8, 4), dtype=np.int8)
    labels[rng.integers(8, size=4), range(4)] = 1
    pool, wanted = LabelPool.of(SCHEMA, labels), rng.integers(-1, [2, 2, 2, 6], dtype=np.int8)
    row = pool.complete(rng, wanted)
    assert (row[wanted != UNKNOWN] == wanted[wanted != UNKNOWN]).all()
    assert all(row[i] in labels[:, i] for i in np.flatnonzero(wanted == UNKNOWN))
    assert row.min() >= 0
    assert pool.draw(rng, 20).min() >= 0
