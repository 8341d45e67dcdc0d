"""The studio, as the command serves it and as headless Chromium shows it."""

import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import mmface_jax
from mmface_jax.faces.detect import YUNET
from mmface_jax.faces.recognise import SFACE
from tests.builders import save, shade

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
expect.set_options(timeout=60_000)


class Studio(NamedTuple):
    address: str
    temporary: Path
    process: subprocess.Popen


@contextlib.contextmanager
def serving(folder):
    (temporary := folder / "temporary").mkdir()
    (folder / "secret.txt").write_text("not an output")
    careless = {"GRADIO_ALLOWED_PATHS": str(folder), "TMPDIR": str(temporary)}
    command = [sys.executable, "-m", "mmface_jax.main", "studio"]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | careless, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Studio(re.search(r"http\S+", process.stdout.readline())[0], temporary, process)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("studio")) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, NO_LOOKUPS])


@pytest.fixture
def visit(browser, studio):
    requested, pages = [], []

    def visit(tab=None):
        pages.append(page := browser.new_page(viewport={"width": 1280, "height": 900}))
        page.set_default_timeout(60_000)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(studio.address)
        expect(page.locator("#chosen img")).to_be_visible()
        if tab:
            page.get_by_role("tab", name=tab).click()
        return page

    yield visit
    for page in pages:
        page.close()
    assert [
        url for url in requested if not url.startswith((studio.address, "blob:", "data:"))
    ] == []


def pixels(image):
    return np.array(Image.open(io.BytesIO(httpx.get(image.get_attribute("src")).content)), int)


@contextlib.contextmanager
def changing(image):
    before = image.get_attribute("src")
    yield
    expect(image).not_to_have_attribute("src", before)


def upload(page, path):
    page.locator("#upload input[type=file]").set_input_files(path)


def test_describe_pick_slide_and_vary(visit):
    page, model = visit(), mmface_jax.load()
    candidates, chosen = page.locator("#candidates img"), page.locator("#chosen img")
    with changing(candidates.first):
        page.locator("fieldset", has_text="Eyeglasses").first.get_by_label("Yes").click()
    faces = model.generate("Eyeglasses")
    with changing(chosen):
        candidates.nth(2).click()
    assert np.abs(pixels(chosen)[:, :64] - faces["visible"][2]).max() <= 1
    assert np.abs(pixels(chosen)[:, 64:] - faces["sketch"][2]).max() <= 1
    with changing(chosen):
        page.get_by_label("range slider for Eyeglasses").fill("0")
    bare = model.adjust(faces.codes[2], {"Eyeglasses": 0})["visible"][0]
    assert np.abs(pixels(chosen)[:, :64] - bare).max() <= 1
    with changing(candidates.first):
        page.get_by_role("button", name="Variations of this face").click()
    near, far = (
        np.abs(x - bare.astype(int)).mean()
        for x in (pixels(candidates.first)[:, :64], faces["visible"][3:])
    )
    assert 0 < near < far


def test_age_one_of_two_faces_unseen_by_another_visitor(visit, faces, need, tmp_path):
    need(YUNET), need(SFACE)
    pair = np.hstack([Image.open(faces / f"london/00{i}_neutral.jpg") for i in (1, 4)])
    page, other = visit("Age and edit"), visit("Age and edit")
    upload(page, save(tmp_path / "us.png", pair))
    expect(page.locator("#found img")).to_have_count(2)
    page.locator("#found img").nth(1).click()
    expect(page.locator("#note input, #note textarea")).to_have_value("Face 2 is chosen.")
    page.get_by_role("button", name="Show every age").click()
    expect(page.locator("#results img")).to_have_count(6)
    expect(page.locator("#results")).to_contain_text(re.compile(r"60\+: similarity 0\.\d\d"))
    with page.expect_download() as download:
        page.locator("#downloads a[download]").last.click()
    result = Image.open(download.value.path())
    assert "synthetic" in result.info["Description"]
    assert [half.any() for half in np.hsplit(np.array(result) != pair, 2)] == [False, True]
    other.get_by_role("button", name="Show every age").click()
    expect(other.get_by_text("Drop in a picture first.")).to_be_visible()
    expect(other.locator("#found img, #results img")).to_have_count(0)


def test_bad_uploads_get_plain_messages(visit, need, tmp_path):
    need(YUNET)
    page = visit("Age and edit")
    (tmp_path / "notes.jpg").write_text("text")
    upload(page, tmp_path / "notes.jpg")
    expect(
        page.get_by_text(re.compile("^notes.jpg cannot be used, because it is not an image"))
    ).to_be_visible()
    page.locator("#upload").get_by_label("Clear").click()
    upload(page, save(tmp_path / "wall.png", shade(90, (200, 200))))
    expect(page.locator("#note input, #note textarea")).to_have_value(re.compile("No face"))


def test_it_serves_only_its_own_files_to_its_own_name_and_keeps_none(studio):
    assert studio.address.startswith("http://127.0.0.1:")
    secret = studio.temporary.parent / "secret.txt"
    assert httpx.get(f"{studio.address}gradio_api/file={secret}").status_code == 403
    assert httpx.get(studio.address, headers={"Host": "elsewhere.invalid"}).status_code == 400
    httpx.post(f"{studio.address}gradio_api/upload", files={"files": ("mine.png", b"face")})
    assert list(studio.temporary.rglob("mine.png"))
    studio.process.send_signal(signal.SIGTERM)
    assert studio.process.wait(60) == 0
    assert [path for path in studio.temporary.rglob("*") if path.is_file()] == []
