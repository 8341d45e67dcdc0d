"""Cross-modal matching, and users' own recognisers."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data.prepare import prepare
from mmface_jax.evaluation import features, matching, reference
from mmface_jax.evaluation.networks import lpips
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.detect import YUNET
from mmface_jax.faces.onnx_recogniser import OnnxRecogniser
from mmface_jax.faces.recognise import SFACE
from tests.builders import save, shade

RNG = np.random.default_rng(0)
FACE = RNG.uniform(0, 255, (112, 112, 3)).astype(np.float32)


def arcface(path, shape=("n", 3, 112, 112), scales=False, old=False, dtype=np.float32):
    """A network with ArcFace's operators, written as its exporters write them."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(kind, inputs, *arrays, **attributes):
        names = [f"w{len(weights) + i}" for i in range(len(arrays))]
        weights.extend(map(numpy_helper.from_array, (np.asarray(a, dtype) for a in arrays), names))
        nodes.append(helper.make_node(kind, inputs + names, [f"x{len(nodes)}"], **attributes))
        return [*nodes[-1].output]

    def norm(x, size):
        extra = {"spatial": 0} if old else {}
        return add("BatchNormalization", x, *rng.uniform(0.5, 1, (4, size)), **extra)

    x = add("Identity", ["data"])
    x = add("Transpose", x, perm=[0, 3, 1, 2]) if shape[3] == 3 else x
    x = add("Mul", add("Sub", x, [127.5]), [1 / 127.5]) if scales else x
    x = add("Conv", x, rng.normal(size=(4, 3, 16, 16)) / 9, strides=[16, 16], kernel_shape=[16, 16])
    x = add("PRelu", norm(x, 4), rng.random(4).reshape((4,) if old else (4, 1, 1)))
    y = add("Conv", x, rng.normal(size=(4, 4, 3, 3)) / 6, pads=[1] * 4, kernel_shape=[3, 3])
    x = add("Flatten", add("Dropout", add("Add", x + y)))
    x = norm(add("Gemm", x, rng.normal(size=(64, 196)) / 14, np.zeros(64), transB=1), 64)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info("data", kind, shape)]
    inputs += [helper.make_tensor_value_info(w.name, kind, w.dims) for w in weights if old]
    output = helper.make_tensor_value_info(x[0], kind, [shape[0], 64])
    graph = helper.make_graph(nodes, "arcface", inputs, [output], weights)
    opsets = [helper.make_opsetid("", 8 if old else 11)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=3 if old else 6), path)
    return path


@pytest.mark.parametrize(
    ("options", "pixels", "face"),
    [
        ({}, "", FACE),
        ({"shape": (1, 3, 112, 112), "scales": True, "old": True}, "", FACE),
        ({"shape": (4, 3, 112, 112)}, "", FACE),
        ({"shape": ("n", 112, 112, 3)}, "", FACE),
        ({"shape": ("n", 3, "h", "w")}, "", FACE),
        ({"dtype": np.float16}, "", FACE),
        ({}, "BGR,0,1", 127.5 + FACE[..., ::-1] / 2),
    ],
)
def test_each_kind_of_export_matches_onnx_runtime(tmp_path, options, pixels, face):
    import onnxruntime

    session = onnxruntime.InferenceSession(arcface(tmp_path / "plain.onnx"))
    ((expected,),) = session.run(None, {"data": face.transpose(2, 0, 1)[None] / 127.5 - 1})
    found = OnnxRecogniser(arcface(tmp_path / "own.onnx", **options), pixels)(FACE)
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected), atol=1e-3)


def test_sfaces_file_as_a_users_own_gives_sfaces_embeddings(need):
    faces = mmface_jax.load().generate(count=4)["sketch"]
    own = features.RecogniserChoice(TEMPLATE, OnnxRecogniser(need(SFACE))).extractor()
    np.testing.assert_allclose(own(faces), features.identities(TEMPLATE)(faces), atol=1e-3)


def test_what_is_not_a_recogniser_is_refused(need, tmp_path):
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "empty.onnx").touch()
    for path, pixels, cause in (
        (tmp_path / "missing.onnx", "", "is not a file"),
        (tmp_path / "text.onnx", "", "not a whole ONNX model"),
        (tmp_path / "empty.onnx", "", "0 inputs"),
        (need(YUNET), "", "not an embedding"),
        (arcface(tmp_path / "grey.onnx", (1, 1, 112, 112)), "", "not a batch of colour images"),
        (arcface(tmp_path / "size.onnx", (1, 3, 64, 64)), "", "OpenCV cannot run it"),
        (arcface(tmp_path / "fine.onnx"), "bgr", "such as bgr,-1,1"),
    ):
        with pytest.raises(UserError, match=cause):
            OnnxRecogniser(path, pixels)


def test_ranks_and_true_accepts_are_counted_and_a_tie_is_a_miss():
    scores = np.arange(200.0).reshape(4, 50)
    mates = np.array([49, 49, 45, 0])  # Their ranks are 1, 1, 5 and 50.
    scores[0, 49] = 1000
    assert matching.recognition(scores, mates) == {
        "rank_1": 0.5, "rank_10": 0.75, "tar_at_0.01": 0.25, "tar_at_0.001": None,
    }  # fmt: skip
    assert set(matching.recognition(np.ones((40, 40)), np.arange(40)).values()) == {0}
    chance = matching.recognition(RNG.random((5000, 100)), RNG.integers(100, size=5000))
    assert list(chance.values()) == pytest.approx([0.01, 0.1, 0.01, 0.001], rel=0.3, abs=0.001)


def test_ssim_follows_its_papers_equation():
    x, y = RNG.integers(256, size=(2, 11, 11, 1), dtype=np.uint8)  # They hold just one window.
    y = x // 2 + y // 4
    line = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    weights, both = np.outer(line, line).ravel(), np.stack([x.ravel(), y.ravel()])
    (a, b), cov = np.average(both, 1, weights), np.cov(both, aweights=weights, bias=True)
    expected = (2 * a * b + 6.5025) * (2 * cov[0, 1] + 58.5225)
    expected /= (a * a + b * b + 6.5025) * (cov.trace() + 58.5225)
    assert (matching.ssim(x, y), matching.ssim(x, x)) == pytest.approx((expected, 1))


def test_probes_are_paired_by_person_and_training_people_are_left_out(tmp_path):
    rows = [(0, "visible", "train"), (0, "nir", "train"), (1, "nir", "train")]
    rows += [(person, "visible", "test") for person in (4, 3, 3, 2, 1)]
    rows += [(person, "nir", "test") for person in (1, 2, 3, 3, 5)]
    lines = ["file,identity,modality,split"]
    for i, (person, modality, split) in enumerate(rows):
        save(tmp_path / "source" / f"{i}.png", shade(person))
        lines.append(f"{i}.png,p{person},{modality},{split}")
    (tmp_path / "source/labels.csv").write_text("\n".join(lines))
    data = prepare(Options(str(tmp_path / "source"), align="no"), 8, tmp_path / "data")
    held_out = [reference.strangers(part, data.train) for part in data.test]
    gallery, probes, mates = matching.Protocol.of(*held_out, 8, most=10)
    assert (sorted(gallery[:, 0, 0, 0]), sorted(probes[:, 0, 0, 0])) == ([2, 3, 4], [2, 3, 3])
    np.testing.assert_array_equal(gallery[mates], probes)


def test_the_bundled_model_translates_held_out_sketches(need, tmp_path, mmface):
    need(SFACE), need(YUNET), need(lpips.WEIGHTS)
    for i, face in enumerate(mmface_jax.load().generate(count=6)["visible"]):
        save(tmp_path / "data" / ("train" if i < 3 else "test") / f"{i}.png", face)
    command = "evaluate", "--data", tmp_path / "data", "--align=no", "--metrics=matching"
    own = "--recogniser", arcface(tmp_path / "own.onnx")
    status, output, _ = mmface(*command, *own, "--out", tmp_path / "report")
    assert (status, "own.onnx (pixels rgb,-1,1)" in output) == (0, True)
    found = json.loads((tmp_path / "report/metrics.json").read_text())["matching"]["sketch"]
    before, after = found["untranslated"], found["translated"]
    assert (found["probes"], found["gallery"], after["rank_1"]) == (3, 3, 1)
    assert (after["ssim"] > before["ssim"], after["lpips"] < before["lpips"]) == (True, True)
    assert "Unselected probes" not in (tmp_path / "report/report.html").read_text("utf-8")


def test_a_probe_with_no_face_stays_in_the_count(need):
    need(SFACE), need(YUNET)
    blank = np.full((1, 64, 64, 1), 200, np.uint8)
    translated, refused = matching.translate(mmface_jax.load(), blank, "sketch", "visible")
    assert (translated.shape, set(translated.ravel()), refused) == ((1, 64, 64, 3), {200}, 1)


def test_matching_says_what_it_lacks(need, finished, toy):
    need(SFACE), need(YUNET), need(lpips.WEIGHTS)
    with pytest.raises(UserError, match="no encoder"):
        mmface_jax.evaluate(finished, metrics="matching")
    with pytest.raises(UserError, match="held-out people"):
        mmface_jax.evaluate(finished, toy, metrics="matching", align="no", test_fraction=0)


def test_consistency_takes_its_real_pairs_from_the_reference(finished, toy):
    terms = {"metrics": "consistency", "samples": 32, "align": "no", "test_fraction": 0.3}
    found = [mmface_jax.evaluate(finished, toy, reference=r, **terms) for r in ("train", "test")]
    assert [of["consistency"]["sketch"]["real_gallery"] for of in found] == [28, 12]
