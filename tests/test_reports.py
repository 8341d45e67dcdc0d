"""A run's own report, its TensorBoard events, and the page that compares runs."""

import json
import shutil
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

from mmface_jax.evaluation.run_report import write_run_report
from mmface_jax.runs import history
from mmface_jax.runs.run import Run


@pytest.fixture
def collapsed(finished, tmp_path):
    """A copy with another seed and no variety left, under a name that is not safe as markup."""
    run = Run(shutil.copytree(finished, tmp_path / "_<b>$x^$"))
    config = json.loads((run.folder / "config.json").read_text())
    (run.folder / "config.json").write_text(json.dumps({**config, "seed": 7}))
    *earlier, last = history.read(run.metrics)
    history.write(run.metrics, [*earlier, {**last, "variety": 0.1}])
    return run


def test_compare_shows_what_differs_the_same_seeds_and_both_axes(
    mmface, finished, collapsed, tmp_path
):
    command = "compare", f"{finished}@8", collapsed, "--out", tmp_path / "c.html"
    status, output, _ = mmface(*command, "--json")
    differences = {"seed": {f"{finished}@8": 0, str(collapsed): 7}}
    assert (status, json.loads(output)["differences"]) == (0, differences)
    page = (tmp_path / "c.html").read_text("utf-8")
    assert "at step 8 and 4 px" in page
    assert page.count("variety had collapsed at step 16") == 1
    assert page.count('alt="critic_penalty"') == 2
    assert "<b>" not in page
    assert mmface(*command)[0] == 2


def test_a_report_has_the_config_and_the_collapse_and_no_term_that_is_off(collapsed):
    write_run_report(collapsed)
    page = (collapsed.folder / "report.html").read_text("utf-8")
    assert "<td>seed</td><td>7</td>" in page
    assert "differ only 10% as much" in page
    assert collapsed.values["drift"] == 0
    assert "critic_drift" not in history.read(collapsed.metrics)[0]


def test_minutes_add_up_each_lines_steps():
    records = [{"step": 60, "seconds_per_step": 1}, {"step": 90, "seconds_per_step": 4}]
    assert history.minutes(records) == [1, 3]


def test_tensorboard_gets_the_figures_the_grids_and_the_config(finished):
    data, values = next((finished / "tensorboard").iterdir()).read_bytes(), {}
    while data:
        (length,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        values.update({(value.tag, event.step): value for value in event.summary.value})
    assert values["samples", 16].image.encoded_image_string == Run(finished).grid(16).read_bytes()
    assert b"    learning_rate: 0.004\n" in values["config", 1].tensor.string_val[0]
    logged = history.read(Run(finished).metrics)[4]["critic_labels"]
    assert values["critic_labels", 5].simple_value == pytest.approx(logged)
