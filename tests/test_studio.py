"""The studio, as the command serves it and as headless Chromium shows it."""

import contextlib
import hashlib
import http.server
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import mmface_jax
from mmface_jax.faces.detect import YUNET
from mmface_jax.faces.recognise import SFACE
from mmface_jax.io.weights import MissingWeights
from tests.builders import save, shade

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
PATIENCE = 300
expect.set_options(timeout=1000 * PATIENCE)
# The stand-in hub may have only the quantised weights, so the command expects their digests.
COMMAND = """
import dataclasses, sys
from mmface_jax.faces import detect, recognise
from mmface_jax.main import main
detect.YUNET = dataclasses.replace(detect.YUNET, sha256=sys.argv[1])
recognise.SFACE = dataclasses.replace(recognise.SFACE, sha256=sys.argv[2])
sys.exit(main(["studio", *sys.argv[3:]]))
"""


class Hub(http.server.ThreadingHTTPServer):
    """A stand-in for the hub and for a proxy. It holds SFace back while `gate` is closed."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files, self.asked, self.gate = {}, [], threading.Event()
        self.gate.set()
        for weights in (YUNET, SFACE):
            with contextlib.suppress(MissingWeights):
                self.files[weights.file] = weights.path().read_bytes()

    def digest(self, weights):
        return hashlib.sha256(self.files.get(weights.file, b"")).hexdigest()


class HubHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (name := self.path.rpartition("/")[2]) == SFACE.file:
            self.server.gate.wait(PATIENCE)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        headers = {"X-Repo-Commit": "1" * 40, "ETag": '"a"', "Content-Length": len(content)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


class Studio:
    """The command, run behind a proxy, with no weights yet and with another app's settings."""

    def __init__(self, folder, hub):
        self.folder, self.hub, self.temporary = folder, hub, folder / "temporary"
        self.temporary.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        self.root = f"http://127.0.0.1:{self.port}/"
        self.start()

    def start(self, *flags):
        self.hub.asked.clear()
        settings = {
            "GRADIO_ALLOWED_PATHS": str(self.folder), "TMPDIR": str(self.temporary),
            "HF_ENDPOINT": self.hub.address, "HF_HUB_CACHE": tempfile.mkdtemp(dir=self.folder),
            "http_proxy": self.hub.address, "MMFACE_MODELS": "", "BROWSER": "true",
        }  # fmt: skip
        clean = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        digests = map(self.hub.digest, (YUNET, SFACE))
        command = [sys.executable, "-c", COMMAND, *digests, "--port", self.port, "--open", *flags]
        self.process = subprocess.Popen(
            command, cwd=self.folder, env=clean | settings, stdout=subprocess.PIPE, text=True
        )
        self.address = re.search(rf"{self.root}\S+", self.process.stdout.readline())[0]

    def stop(self):
        with self.process:
            self.process.terminate()
        return self.process.returncode

    def files(self):
        return [name for _, _, names in os.walk(self.temporary) for name in names]


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        studio = Studio(tmp_path_factory.mktemp("studio"), hub)
        yield studio
        hub.gate.set()
        studio.stop()
        hub.shutdown()


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        arguments = [*QUIET, NO_LOOKUPS, "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=arguments, timeout=0)


@pytest.fixture
def visit(browser, studio):
    """Opens pages in one browser profile, and checks that they neither crash nor call out."""
    context, faults, requested = browser.new_context(), [], []
    context.set_default_timeout(1000 * PATIENCE)
    context.on("request", lambda request: requested.append(request.url))
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("response", lambda response: response.status < 500 or faults.append(response.url))

    def visit(tab=None, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900 if width > 900 else 700})
        page.goto(studio.address)
        expect(page.locator("#chosen img").first).to_be_visible()
        if tab:
            page.get_by_role("tab", name=tab).click()
            expect(page.locator("#upload")).to_be_visible()
        return page

    yield visit
    context.close()
    assert faults == []
    assert [x for x in requested if not x.startswith((studio.root, "data:", "file:"))] == []


@pytest.fixture(scope="module")
def model():
    return mmface_jax.load()


@pytest.fixture
def group(model, need, tmp_path):
    """A photo of two generated people, the larger on the right."""
    need(YUNET), need(SFACE)
    faces = model.generate("no Eyeglasses", 25, count=2, seed=4)["visible"]
    photo = Image.new("RGB", (800, 400), "grey")
    for face, side, corner in zip(faces, (160, 240), ((120, 120), (480, 80)), strict=True):
        photo.paste(Image.fromarray(face).resize((side, side)), corner)
    return save(tmp_path / "us.png", photo)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def settle(page):
    """Waits until every event has been answered and drawn."""
    expect(page.locator(".studio[aria-busy=true]")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    settle(page)


def option(page, question, answer):
    return page.get_by_role("group", name=question, exact=True).get_by_label(answer)


def choose(page, question, answer):
    option(page, question, answer).click()
    settle(page)


def slider(page, name):
    return page.get_by_role("slider", name=name)


def slide(page, name, value):
    slider(page, name).fill(value)
    settle(page)


def upload(page, path):
    page.locator("input[type=file]:visible").set_input_files(path)
    settle(page)


def drop(page, path):
    page.locator(".studio[aria-busy]:visible").evaluate(
        """(panel, bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.from(bytes)], "dropped.png"));
            panel.dispatchEvent(new DragEvent("drop", {dataTransfer}));
        }""",
        [*path.read_bytes()],
    )
    settle(page)


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def pixels(image):
    data = image.page.request.get(image.evaluate("x => x.src")).body()
    return np.atleast_3d(np.array(Image.open(io.BytesIO(data)), int))


def shows(image, expected):
    return np.abs(pixels(image) - expected).max() <= 1


def framed(page, where):
    tiles = page.locator(f"{where} [aria-pressed=true]").all()
    return [tile.get_attribute("aria-label") for tile in tiles]


def finish(page):
    """Waits for a job's outcome, which must be a result."""
    expect(page.locator("#comparison, #outcome .problem")).to_be_visible()
    assert page.locator("#outcome .problem").all_inner_texts() == []


def assert_fits(page):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for image in page.locator(".tile img:visible, #comparison img").all():
        box = image.bounding_box()
        assert box["width"] == pytest.approx(box["height"], abs=1)
        assert box["width"] >= 64 and box["x"] + box["width"] <= width


def test_a_kept_face_comes_back_with_its_sliders(visit, model, mmface, tmp_path):
    page = visit()
    chosen = page.locator("#chosen img")
    choose(page, "Eyeglasses", "Yes")
    press(page, "Candidate 3")
    slide(page, "Smiling", "0.5")
    slide(page, "Years", "18")
    face = model.adjust(model.generate("Eyeglasses").codes[2], {"Smiling": 0.5}, 18)
    for index, modality in enumerate(model.modalities):
        kept = download(page, f"Download {modality}", tmp_path)
        assert "synthetic" in Image.open(kept).info["Description"]
        assert shows(chosen.nth(index), face[modality][0])
        assert shows(chosen.nth(index), np.atleast_3d(Image.open(kept)))
        assert mmface("generate", "--like", kept, "--out", tmp_path / modality)[0] == 0
    press(page, "Other faces")
    upload(page, save(tmp_path / "wall.png", shade(90)))
    expect(page.get_by_role("alert")).to_contain_text(re.compile("^wall.png is not a face"))
    assert not shows(chosen.first, face["visible"][0])
    drop(page, kept)
    assert shows(chosen.first, face["visible"][0])
    expect(slider(page, "Smiling")).to_have_value("0.5")
    expect(slider(page, "Years")).to_have_value("18")


def test_your_face_follows_the_description_and_picks_outlive_a_reload(visit, model):
    page, men = visit(), model.generate("Male")["visible"]
    chosen = page.locator("#chosen img").first
    press(page, "Candidate 2")
    first = pixels(chosen)
    choose(page, "Male", "Yes")
    assert shows(chosen, men[0])
    assert framed(page, "#candidates") == ["Candidate 1"]
    press(page, "Candidate 5")
    press(page, "Variations of this face")
    assert framed(page, "#candidates") == []
    press(page, "Candidate 4")
    expect(slider(page, "Male")).to_have_value("1")
    last = pixels(chosen)
    page.reload()
    expect(option(page, "Male", "Yes")).to_be_checked()
    assert framed(page, "#history") == ["Pick 3"]
    for number, face in enumerate([first, men[4], last], 1):
        press(page, f"Pick {number}")
        assert shows(chosen, face)


def test_sliders_outlive_variations_a_fast_hand_and_bad_numbers(visit):
    page = visit()
    chosen = page.locator("#chosen img").first
    slide(page, "Years", "18")
    slide(page, "Smiling", "0.3")
    for _ in range(20):
        slider(page, "Smiling").press("ArrowRight")
    press(page, "Variations of this face")
    press(page, "Candidate 2")
    expect(slider(page, "Smiling")).to_have_value("0.5")
    before, years = pixels(chosen), page.get_by_role("spinbutton", name="Years")
    for text in ("500", ""):
        years.fill(text)
        years.press("Enter")
        settle(page)
        expect(page.get_by_role("alert")).to_have_text("Years must be a number from 10 to 68.")
        expect(years).to_have_value("18")
        assert shows(chosen, before)
    years.fill("60")
    years.press("Enter")
    expect(slider(page, "Years")).to_have_value("60")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert not shows(chosen, before)


@pytest.mark.parametrize("width", [390, 1280])
def test_describe_fits_the_screen_and_can_be_read(visit, width):
    page = visit(width=width)
    press(page, "Candidate 6")
    assert_fits(page)
    page.set_viewport_size({"width": width, "height": 400})
    for control in page.locator("#sliders [type=range]").all():
        control.evaluate("x => x.scrollIntoView({block: 'center'})")
        expect(page.locator("#chosen")).to_be_in_viewport(ratio=0.95)
    colours = page.locator(".slider span, .slider [type=number]").evaluate_all(
        "all => all.map(x => getComputedStyle(x).color.match(/\\d+/g).slice(0, 3).map(Number))"
    )
    luminance = ((np.array(colours) / 255 + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
    assert (1.05 / (luminance + 0.05)).min() >= 4.5  # This is WCAG's contrast against white.


def test_the_face_follows_a_dragged_slider(visit, model):
    page = visit()
    chosen, track = page.locator("#chosen img").first, slider(page, "Years")
    track.hover()
    page.mouse.down()
    settle(page)
    box = track.bounding_box()
    page.mouse.move(box["x"] + box["width"] + 20, box["y"] + box["height"] / 2, steps=15)
    expect(page.get_by_role("spinbutton", name="Years")).to_have_value("68")
    assert shows(chosen, model.adjust(0, age=68)["visible"][0])
    page.mouse.up()
    expect(page.locator("#history .tile")).to_have_count(1)


def test_seven_tabs_all_answer(visit):
    pages = [visit() for _ in range(7)]
    for page in (pages[0], pages[-1]):
        press(page, "Candidate 2")
        assert framed(page, "#candidates") == ["Candidate 2"]


def test_weights_are_downloaded_on_first_use_and_old_work_is_dropped(visit, studio, group):
    if studio.hub.asked:
        studio.stop()
        studio.start()
    page, outcome = visit("Age and edit"), "#outcome > *"
    other = shutil.copy(group, group.with_name("them.png"))
    detector = studio.hub.files.pop(YUNET.file)
    upload(page, group)
    expect(page.get_by_role("alert")).to_contain_text("could not be downloaded")
    studio.hub.files[YUNET.file] = detector
    upload(page, group)
    studio.hub.gate.clear()  # No job can end until this opens again.
    try:
        for interrupt in (
            lambda: press(page, "Face 1"),
            lambda: press(page, "Cancel"),
            lambda: (press(page, "Clear"), upload(page, group)),
            lambda: upload(page, other),
        ):
            press(page, "Show every age")
            expect(page.get_by_role("progressbar")).to_be_visible()
            interrupt()
            expect(page.locator(outcome)).to_have_count(0)
    finally:
        studio.hub.gate.set()
    press(page, "Show every age")
    finish(page)  # Jobs run in turn, so the earlier ones have ended too.
    expect(page.get_by_role("link", name="Download them_0-18.png")).to_be_visible()
    assert [name for name in studio.files() if name.startswith("us")] == []
    assert sum(name.startswith("them_") for name in studio.files()) == 6
    # Only a proxy is sent whole addresses, and it was sent none of the studio's.
    assert all(path.startswith(studio.hub.address) for path in studio.hub.asked)
    assert {YUNET.file, SFACE.file} <= {path.rpartition("/")[2] for path in studio.hub.asked}


def test_the_framed_face_is_aged_compared_and_downloaded_whole(visit, group, tmp_path):
    page, other = visit("Age and edit"), visit("Age and edit")
    upload(page, group)
    press(page, "Face 1")
    choose(page, "Age now", "60+")
    choose(page, "It is", "Sketch")
    page.get_by_label("Already cropped").click()
    upload(page, group)
    assert framed(page, "#found") == ["Face 2"]
    expect(page.get_by_label("Already cropped")).not_to_be_checked()
    expect(option(page, "Age now", "Estimate")).to_be_checked()
    expect(option(page, "It is", "Visible")).to_be_checked()
    choose(page, "Age now", "19-29")
    press(page, "Show every age")
    finish(page)
    before, after = page.get_by_alt_text("Before"), page.get_by_alt_text("After")
    assert shows(before, pixels(page.locator("#found img").last))
    press(page, "Show 19-29")
    assert shows(after, pixels(before))
    press(page, "Show 60+")
    assert not shows(after, pixels(before))
    expect(page.locator("#comparison")).to_contain_text(re.compile(r"60\+: similarity 0\.\d\d"))
    result = Image.open(download(page, "Download us_60+.png", tmp_path))
    assert "synthetic" in result.info["Description"]
    changed = np.array(result) != np.array(Image.open(group))
    assert [half.any() for half in np.hsplit(changed, 2)] == [False, True]
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        assert_fits(page)
    expect(other.locator("#preview, #found img, #outcome img")).to_have_count(0)
    press(page, "Face 1")
    expect(page.locator("#outcome > *")).to_have_count(0)


def test_glasses_are_added_without_aging(visit, group):
    page = visit("Age and edit")
    upload(page, group)
    choose(page, "What to do", "Edit")
    press(page, "Edit the face")
    expect(page.get_by_role("alert")).to_have_text("Choose something to change first.")
    choose(page, "Eyeglasses", "Yes")
    press(page, "Edit the face")
    finish(page)
    expect(page.get_by_role("link", name="Download us_edited.png")).to_be_visible()
    assert not shows(page.get_by_alt_text("After"), pixels(page.get_by_alt_text("Before")))


def test_a_sketch_is_recognised_and_becomes_a_photo(visit, model, group, tmp_path):
    page = visit("Age and edit", width=390)
    sketch = Image.fromarray(model.generate(count=1)["sketch"][0, ..., 0]).convert("RGB")
    upload(page, save(tmp_path / "drawn.jpg", sketch))
    expect(option(page, "It is", "Sketch")).to_be_checked()
    expect(option(page, "What to do", "Translate")).to_be_checked()
    page.get_by_label("Already cropped").click()
    press(page, "Translate it")
    finish(page)
    photo = np.array(Image.open(download(page, "Download drawn_visible.png", tmp_path)))
    assert np.ptp(photo, axis=-1).mean() > 10
    assert_fits(page)


def test_a_bad_upload_loses_nothing_and_a_good_one_goes_with_its_page(
    visit, studio, group, tmp_path
):
    page = visit("Age and edit")
    upload(page, group.rename(tmp_path / "mine.png"))
    (tmp_path / "notes.jpg").write_text("text")
    upload(page, tmp_path / "notes.jpg")
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text(re.compile("^notes.jpg cannot be used, because it is not an"))
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(100 * 10**6 + 1)
    upload(page, tmp_path / "huge.png")
    expect(alert).to_contain_text("larger than 100 MB")
    expect(page.locator("#found img")).to_have_count(2)
    assert {"mine.png", "notes.jpg"} & {*studio.files()} == {"mine.png"}
    upload(page, save(tmp_path / "wall.png", shade(90, (200, 200))))
    expect(page.locator("#found")).to_contain_text("No face was found")
    press(page, "Show every age")
    expect(alert).to_contain_text(re.compile('^wall.png .* tick "Already cropped"'))
    assert {"mine.png", "wall.png"} & {*studio.files()} == {"wall.png"}
    page.reload()
    until(lambda: "wall.png" not in studio.files())


def test_it_serves_only_its_own_files_to_its_own_name_with_the_token(studio):
    (secret := studio.folder / "secret.txt").write_text("not an output")
    with httpx.Client(base_url=studio.root, trust_env=False, timeout=PATIENCE) as client:
        for path in ("", "?token=wröng", "config", "face", "gradio_api/file=x"):
            assert client.get(path).status_code == 401
        assert client.post("gradio_api/upload", files={"files": b"face"}).status_code == 401
        assert client.get(studio.address).status_code == 200
        assert client.get("config").status_code == 200
        assert client.get("face?modality=visible&code=nonsense").status_code == 404
        assert client.get(f"gradio_api/file={secret}").status_code == 403
        assert client.get(studio.address, headers={"Host": "elsewhere.invalid"}).status_code == 400


def test_a_restart_is_reported_keeps_the_picks_and_leaves_no_file(visit, studio):
    page = visit()
    press(page, "Candidate 4")
    face = pixels(page.locator("#chosen img").first)
    left = {"files": {"name": "left.png", "mimeType": "image/png", "buffer": b"face"}}
    page.request.post(f"{studio.root}gradio_api/upload", multipart=left)
    assert "left.png" in studio.files()
    assert studio.stop() == 0
    assert studio.files() == []
    studio.start()
    choose(page, "Male", "Yes")
    expect(page.get_by_role("alert")).to_contain_text("stopped or restarted")
    expect(option(page, "Male", "Any")).to_be_checked()
    until(lambda: [path for path in studio.temporary.glob("*/open.html") if path.stat().st_size])
    opened = page.context.new_page()
    opened.goto(next(studio.temporary.glob("*/open.html")).as_uri(), wait_until="commit")
    assert shows(opened.locator("#chosen img").first, face)


def test_categories_and_scales_are_choices_and_sliders(studio, visit, mixed, tmp_path):
    def chosen(page):
        content = page.request.get(page.locator("#chosen img").first.evaluate("x => x.src")).body()
        return np.asarray(Image.open(io.BytesIO(content)), int)

    studio.stop()
    studio.start("--model", mixed)
    try:
        for width in (390, 1280):
            page = visit(width=width)
            asked, face = page.locator("#description"), page.locator("#sliders")
            choose(asked, "Hair", "Red")
            option(asked, "Tone", "Choose").check()
            slide(asked, "Tone to ask for", "0.9")
            expect(slider(face, "Tone")).to_have_value("0.9")
            expect(option(face, "Hair", "Red")).to_be_checked()
            before = chosen(page)
            option(face, "Hair", "Black").click()
            slide(page.locator(".refine"), "Tone", "0.1")
            settle(page)
            assert (before - chosen(page))[[0, -1], :, 0].mean(1).min() > 100
            expect(option(asked, "Hair", "Red")).to_be_checked()
            choose(asked, "Beard", "Yes")
            expect(page.get_by_role("alert").first).to_contain_text("never have both")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
    finally:
        studio.stop()
        studio.start()
