"""The PaddleX adapter against PaddleX itself. `make test-adapters` runs this.

It is no part of the main suite, since `install` lasts for the rest of its process.
"""

import functools

import cv2
import numpy as np
import paddle
import paddleocr
import paddlex
import pytest
import stand_ins
from PIL import Image
from stand_ins import page

import paddle2trt
from paddle2trt.adapters import activation, testing
from paddle2trt.adapters.recording import RECORDING, Recording, setting
from paddle2trt_paddlex import adapter, crops, models, text_boxes, text_recognition

DET, REC = "PP-OCRv5_mobile_det", "PP-OCRv5_mobile_rec"
PAGE_CLASSIFIER, LINE_CLASSIFIER = "PP-LCNet_x1_0_doc_ori", "PP-LCNet_x1_0_textline_ori"
PIPELINE = "_OCRPipeline.predict"
SWITCHES = ("use_doc_orientation_classify", "use_doc_unwarping", "use_textline_orientation")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Install the drop-in, and return a function that gives a stand-in model's folder."""
    cache = tmp_path_factory.mktemp("cache")
    paddle2trt.install(device="reference", optimization_level=0, cache=cache)
    return functools.cache(lambda name: stand_ins.save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def make_ocr(folder):
    roles = {
        "text_detection": DET,
        "text_recognition": REC,
        "textline_orientation": LINE_CLASSIFIER,
        "doc_orientation_classify": PAGE_CLASSIFIER,
        "doc_unwarping": "UVDoc",
    }
    given = {f"{role}_model_name": name for role, name in roles.items()}
    given |= {f"{role}_model_dir": folder(name) for role, name in roles.items()}
    return lambda **settings: paddleocr.PaddleOCR(
        **given, **dict.fromkeys(SWITCHES, False) | settings
    )


@pytest.fixture(scope="module")
def ocr(make_ocr):
    return make_ocr()


@pytest.fixture
def files(tmp_path):
    """A PDF of three pages, and an image."""
    first, *rest = (Image.fromarray(page(seed, (160, 100))) for seed in range(3))
    first.save(tmp_path / "three.pdf", save_all=True, append_images=rest)
    cv2.imwrite(str(tmp_path / "one.png"), page(3, (200, 120)))
    return str(tmp_path / "three.pdf"), str(tmp_path / "one.png")


def assert_same(ours, theirs, tolerance=0):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(ours, float | np.ndarray | np.generic):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, tolerance)
    else:
        assert ours == theirs


def plainly(call):
    """Call with no adapter, and on Paddle."""
    activation.activate({"adapters": False})
    try:
        with setting(RECORDING, Recording(keeps=False)):
            return call()
    finally:
        activation.activate({})


def check(model, given, function, **options):
    """Compare each part with the original, and the whole with a call that no adapter sees."""
    with testing.compared(adapter) as calls:
        results = list(model.predict(given, **options))
    assert not calls.unsupported
    assert any(name.startswith(function) for name in calls.matched)
    assert_same(results, plainly(lambda: list(model.predict(given, **options))))
    return results


PAGES = {
    "upright": lambda: page(),
    "skewed": lambda: page(1, degrees=4),
    "diagonal": lambda: page(2, degrees=45),
    "vertical": lambda: np.rot90(page(3)),
    "grey": lambda: page(4)[:, :, :1].repeat(3, 2),
    "with lines wider than the recognizer's limit": lambda: page(5, (3900, 130)),
    "larger than the detector's limit": lambda: page(6, (220, 4300)),
    "tiny": lambda: page(7)[:24, 30:66],
    "black": lambda: np.zeros((64, 96, 3), "uint8"),
    "a view": lambda: page(8)[::-1, :, ::-1],
}


@pytest.mark.parametrize("name", PAGES)
def test_hard_pages(ocr, name):
    (result,) = check(ocr, PAGES[name](), PIPELINE)
    assert result["rec_texts"]


@pytest.mark.parametrize("words", [False, True])
def test_a_blank_page(ocr, words):
    (result,) = check(ocr, np.full((64, 96, 3), 255, "uint8"), PIPELINE, return_word_box=words)
    assert not result["rec_texts"]


@pytest.mark.parametrize(
    "options",
    [
        {"return_word_box": True},
        {"text_rec_score_thresh": 0.25},
        {"text_det_limit_side_len": 256, "text_det_limit_type": "max"},
        {"text_det_thresh": 0.8},
        {"text_det_box_thresh": 0.83},
        {"text_det_unclip_ratio": 2.7},
    ],
    ids=str,
)
def test_the_options_of_a_call(ocr, options):
    image = page(9, degrees=1)
    (result,), (usual,) = (
        check(ocr, image, PIPELINE, **options),
        plainly(lambda: ocr.predict(image)),
    )
    assert result["rec_texts"]
    assert result["rec_scores"] != usual["rec_scores"] or result.keys() != usual.keys()


@pytest.mark.parametrize(
    "settings",
    [
        {"text_recognition_batch_size": 4, "return_word_box": True},
        {"text_det_input_shape": (3, 160, 192), "text_rec_input_shape": (3, 48, 200)},
        dict.fromkeys(SWITCHES, True),
    ],
    ids=str,
)
def test_the_settings_of_a_pipeline(make_ocr, settings):
    results = check(make_ocr(**settings), [page(10), page(11, degrees=-3)], PIPELINE)
    assert all(result["rec_texts"] for result in results)


def test_lines_are_turned_in_batches_that_span_pages(make_ocr):
    ocr = make_ocr(use_textline_orientation=True, textline_orientation_batch_size=4)
    ocr.paddlex_pipeline.batch_sampler.batch_size = 3
    blank = np.full((64, 96, 3), 255, "uint8")
    results = check(ocr, [page(12), blank, page(13)[::-1, ::-1], page(14)], PIPELINE)
    assert {angle for one in results for angle in one.get("textline_orientation_angles", ())} == {
        0,
        1,
    }


def test_files_keep_their_paths_and_page_numbers(ocr, files, tmp_path):
    results = check(ocr, [*files, page(), str(tmp_path)], PIPELINE)
    assert [one["page_index"] for one in results] == [0, 1, 2, None, None, None, 0, 1, 2]


@pytest.mark.parametrize(
    "bad",
    [page()[:, :, 0], page()[:0], "missing.png", "missing.pdf"],
    ids=lambda one: str(one)[:11],
)
def test_a_bad_input_fails_as_in_paddlex_after_the_results_before_it(ocr, bad):
    def run():
        results = ocr.predict_iter([page(), bad])
        first = next(results)
        with pytest.raises(Exception) as caught:
            next(results)
        return first, caught.type, str(caught.value)

    with testing.compared(adapter):
        ours = run()
    assert_same(ours, plainly(run))


@pytest.mark.parametrize(
    "image", [page().astype("float32"), cv2.cvtColor(page(), cv2.COLOR_BGR2BGRA)[:40]], ids=len
)
def test_other_pixels_are_left_to_paddlex(folder, image):
    model = paddlex.create_model(DET, folder(DET))
    with testing.compared(adapter) as calls:
        (result,) = model.predict(image)
    assert len(result["dt_polys"]) and not calls.matched
    assert "three channels of uint8" in calls.unsupported[0]


@pytest.mark.parametrize("on_class", [False, True])
def test_a_step_that_the_application_has_replaced_still_runs(ocr, monkeypatch, on_class):
    post = ocr.paddlex_pipeline.text_det_model.post_op
    monkeypatch.setattr(type(post) if on_class else post, "box_score_fast", lambda *_: 0.0)
    with testing.compared(adapter) as calls:
        (result,) = ocr.predict(page())
    monkeypatch.undo()
    vars(post).pop("box_score_fast", None)
    assert not result["rec_texts"] and not calls.matched
    assert "DBPostProcess.box_score_fast" in calls.unsupported[0]


@pytest.mark.parametrize(
    "post",
    [
        {},
        {"max_candidates": 3},
        {"use_dilation": True},
        {"score_mode": "slow"},
        {"box_type": "poly"},
    ],
    ids=str,
)
def test_text_detection(folder, tmp_path, post):
    model = paddlex.create_model(DET, stand_ins.save(DET, tmp_path, PostProcess=post))
    images = [page(15, degrees=2), page(16), page(17)]
    results = check(model, images, "TextDet", batch_size=2, max_side_limit=352)
    assert all(len(result["dt_polys"]) for result in results)


@pytest.mark.parametrize("words", [False, True])
@pytest.mark.parametrize("name", [REC, f"arabic_{REC}"])
def test_text_recognition_of_unsorted_lines(folder, name, words):
    lines = [page(seed, (width, 20)) for seed, width in enumerate((400, 30, 133, 1500, 134))]
    model = paddlex.create_model(name, folder(name))
    assert len(check(model, lines, "TextRec", batch_size=3, return_word_box=words)) == 5


@pytest.mark.parametrize("options", [{}, {"topk": 3, "batch_size": 3}], ids=str)
def test_classification(folder, files, options):
    model = paddlex.create_model(PAGE_CLASSIFIER, folder(PAGE_CLASSIFIER))
    assert len(check(model, [*files, page()], "Clas", **options)) == 5


@pytest.mark.parametrize("name", ["PP-DocLayout-S", "PP-DocLayout_plus-L", "PP-DocLayoutV2"])
def test_object_detection(folder, files, name):
    model = paddlex.create_model(name, folder(name))
    given, function = [files[1], page(), page(1, (96, 64))], "Layout" if "V2" in name else "Det"
    options = {"layout_nms": True, "layout_unclip_ratio": 1.2, "layout_merge_bboxes_mode": "large"}
    for one in ({}, options | {"threshold": {0: 0.1}, "batch_size": 2}):
        assert all(result["boxes"] for result in check(model, given, function, **one))
    np.testing.assert_array_equal(given[2], page(1, (96, 64)))


def test_unknown_steps_are_left_to_paddlex(folder):
    name = "FasterRCNN-ResNet50-FPN"
    with testing.compared(adapter) as calls:
        (result,) = paddlex.create_model(name, folder(name)).predict(page())
    assert result["boxes"] and "PadStride" in calls.unsupported[0]


def test_boxes_and_crops_are_paddlexs_on_random_maps():
    from paddlex.inference.models.text_detection.processors import DBPostProcess
    from paddlex.inference.pipelines.components import CropByPolys

    random, post, cropper = np.random.default_rng(0), DBPostProcess(), CropByPolys()
    views = 0
    for seed in range(60):
        noise = random.normal(-1.5, 2, (16, 12)).astype("float32")
        scale = cv2.INTER_CUBIC if seed % 2 else cv2.INTER_NEAREST
        scores = 1 / (1 + np.exp(-cv2.resize(noise, (160, 128), interpolation=scale)))
        image = random.integers(0, 256, (*random.integers(100, 400, 2), 3), "uint8")
        expected = post.process(scores[None], np.array([*image.shape[:2], 1.0, 1]), 0.3, 0.5, 1.5)
        found = text_boxes.find_boxes(post, scores, image.shape, 0.3, 0.5, 1.5)
        assert_same(found, expected)
        lines = crops.crop_lines(cropper, image, found[0])
        assert_same(lines, cropper(image, found[0]))
        views += sum(np.shares_memory(line, image) for line in lines)
    assert views


def test_every_byte_is_normalized_to_the_same_float_as_in_paddlex():
    from paddlex.inference.models.text_detection.processors import NormalizeImage
    from paddlex.inference.models.text_recognition.processors import OCRReisizeNormImg

    line = np.broadcast_to(np.arange(256, dtype="uint8")[:, None], (48, 256, 3)).copy()
    step = NormalizeImage(order="hwc")
    ours = models.Normalize.like(step)(paddle.to_tensor(line[None]))
    assert_same(ours.numpy()[0], step([line])[0].transpose(2, 0, 1))
    padded = np.zeros((1, 49, 320, 3), "uint8")
    padded[0, :48, :256], padded[0, 48, :256] = line, 255
    ours = text_recognition.from_bytes(paddle.to_tensor(padded))
    assert_same(ours.numpy()[0], OCRReisizeNormImg()([line])[0])


def test_on_engines_it_reads_what_paddle_reads_and_builds_no_others(make_ocr, folder, files):
    ocr = make_ocr(use_textline_orientation=True)
    layout = paddlex.create_model("PP-DocLayout_plus-L", folder("PP-DocLayout_plus-L"))

    def read(seeds):
        images = [files[0], *(page(seed, (200, 130), seed) for seed in seeds)]
        return [*ocr.predict(images), *layout.predict(images)]

    def counts():
        return {row["function"]: row["calls"] for row in activation.stats()}

    read(range(2))
    testing.wait_for_engines()
    before, ours, after = counts(), read(range(2, 5)), counts()
    for function in (PIPELINE, "DetRunnerPredictor.apply"):
        added = {who: count - before[function][who] for who, count in after[function].items()}
        assert added == {"adapter": 6, "original": 0}
    least, _, most = layout.runner.predictor.stats["ranges"]["images"]
    assert least[1:] == most[1:] == [64, 96, 3] and most[0] > 1  # as the model declares
    assert_same(ours, plainly(lambda: read(range(2, 5))), 1e-3)
    assert not ocr.paddlex_pipeline.text_rec_model.runner.predictor._route.dispatcher.is_called
