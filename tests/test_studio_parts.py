"""What the studio rests on, without a server or a browser."""

import json
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mmface_jax
from mmface_jax import Code, UserError
from mmface_jax.faces.detect import YUNET
from mmface_jax.studio import uploads
from mmface_jax.studio.describe import DescribeTab
from mmface_jax.studio.job import Choices, Job
from mmface_jax.studio.panel import Event
from mmface_jax.studio.photos import PhotosTab
from mmface_jax.studio.visits import PATIENCE, Upload, Visits

CHOICES = Choices("age", "visible", None, True)


@pytest.fixture(scope="module")
def model():
    return mmface_jax.load()


def test_a_png_carries_levels_and_variations_keep_those_not_asked_anew(model, tmp_path):
    code = model.adjusted(3, {"smiling": 0.5, "Beard": 0.7}, 18)
    face = model.adjust(3, {"smiling": 0.5, "Beard": 0.7}, 18)["visible"]
    code.save(face[0], path := tmp_path / "face.png")
    np.testing.assert_array_equal(model.generate(like=path, amount=0, count=1)["visible"], face)
    varied = model.generate("no Beard", like=path, count=1)
    assert varied.codes[0].levels == {"Smiling": 0.5, "age": 18}
    assert (varied.details[0]["Beard"], varied.details[0]["age"]) == (0, "0-18")


def test_the_command_keeps_levels(model, mmface, tmp_path):
    code = model.adjusted(3, {"Smiling": 0.5}, 18)
    code.save(face := model.adjust(code)["visible"][0], path := tmp_path / "face.png")
    mmface("generate", "--like", path, "--amount=0", "--count=1", "--out", tmp_path / "out")
    np.testing.assert_array_equal(Image.open(tmp_path / "out/0000_visible.png"), face)
    assert Code.read(tmp_path / "out/0000_visible.png").levels == code.levels


def test_a_face_without_levels_keeps_the_released_form(model):
    text = json.dumps([model.file.fingerprint, [1, 0, 0, 1, 0, 5], "A" * 683 + "="])
    code = model.adjusted(Code.from_text(text))
    assert code.as_text() == text
    assert [*model.levels(code).values()] == [1, 0, 0, 1, 0, 68]


@pytest.mark.parametrize(
    "damage",
    [{"levels": {"Smiling": 2}}, {"levels": {"age": np.nan}}, {"levels": {"hat": 0}},
     {"labels": np.full(6, 9, np.int8)}],
)  # fmt: skip
def test_damaged_conditions_are_refused(model, damage):
    with pytest.raises(UserError, match="damaged"):
        model.generate(like=model.adjusted(0)._replace(**damage))


def test_sketches_are_told_from_photos_even_grey_ones(model, need):
    need(YUNET)
    faces = model.generate(count=8)
    for photo, sketch in zip(faces["visible"], faces["sketch"], strict=True):
        pictures = photo, Image.fromarray(photo).convert("L"), sketch
        assert [model.survey(x).modality for x in pictures] == ["visible", "visible", "sketch"]


@pytest.mark.parametrize("saved", [7, {"old": 1}, {"face": "nonsense"}])
def test_unreadable_storage_gives_a_new_page(model, saved, tmp_path):
    tab = DescribeTab(model, tmp_path)
    assert tab.restore(saved) == tab.restore(None)


def test_the_controls_follow_another_model_whose_faces_are_its_own(model, tmp_path):
    other = mmface_jax.load(Path(__file__).parent / "fixtures/format2/model")
    tab = DescribeTab(other, tmp_path)
    state = tab.restore(None)
    tab.update(state, Event("slide", other.attributes[0], "0.25"))
    html = tab.draw(state).html
    assert 'value="0.25"' in html and "Eyeglasses" not in html
    with pytest.raises(UserError, match="another model"):
        tab.update(state, Event("pick", value=model.adjusted(0).as_text()))
    assert tab.draw(state).html == html


def test_a_cancelled_job_stops_at_its_next_step(tmp_path):
    started, cancelled, steps = threading.Event(), threading.Event(), []

    class Slow:
        def age(self, picture, progress, **options):
            started.set()
            cancelled.wait()
            steps.append("tune")
            progress(0.7, "Drawing")
            steps.append("draw")

    job = Job(Slow(), tmp_path / "photo.png", CHOICES)
    (thread := threading.Thread(target=job.run, daemon=True)).start()
    started.wait()
    job.cancel()
    cancelled.set()
    thread.join()
    assert (steps, [*tmp_path.iterdir()]) == (["tune"], [])


def test_silent_pages_and_unclaimed_uploads_are_swept(tmp_path):
    now = time.time()
    visits = Visits(tmp_path, lambda: now)
    silent, heard = visits.find(None), visits.find(None)
    paths = [tmp_path / name / "photo.png" for name in ("pages/silent", "pages/heard", "unclaimed")]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    for visit, path in zip((silent, heard), paths, strict=False):
        visit.replace_upload(Upload(path, path, [], False, CHOICES))
    now += 2 * PATIENCE
    visits.find(heard.key)
    visits.sweep()
    assert [path.exists() for path in paths] == [False, True, False]
    assert visits.find(silent.key).expired


def test_only_an_upload_can_be_claimed(tmp_path):
    (pages := tmp_path / "served/pages").mkdir(parents=True)
    (own := tmp_path / "own.png").touch()
    with pytest.raises(UserError, match="did not arrive"), uploads.claimed(str(own), pages):
        pass
    assert own.exists()
    assert [*pages.iterdir()] == []


def test_a_file_name_stays_text(model, tmp_path):
    tab = PhotosTab(model, tmp_path, Visits(tmp_path))
    visit, path = tab.restore(None), tmp_path / '"><b>.png'
    visit.replace_upload(Upload(path, path, [], False, CHOICES))
    html = tab.draw(visit).html
    assert "&lt;b&gt;" in html and "<b>" not in html
