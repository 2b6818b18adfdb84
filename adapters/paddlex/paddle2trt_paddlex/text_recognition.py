"""Text recognition."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from paddle2trt.adapters import UnsupportedError

from .batches import Image, by_batch, known, read, require, results_of
from .models import image_model
from .registry import adapter

MODULE = "paddlex.inference.models.text_recognition.predictor"
ARABIC = ("arabic_PP-OCRv3_mobile_rec", "arabic_PP-OCRv5_mobile_rec")


def from_bytes(images: Any) -> Any:
    """Scale the bytes to [-1, 1], and leave the padding at 0, which no byte stands for.

    Under each line is one more row, which is 255 below the line and 0 below its padding.
    """
    import paddle

    # Paddle would multiply by the inverse of a number, which rounds differently from PaddleX.
    rows = images.astype("float32").transpose([0, 3, 1, 2]) / paddle.full([1], 255, "float32")
    height = images.shape[1] - 1
    return (rows[:, :, :height] - rows[:, :, height:] * 0.5) * 2


def to_labels(probabilities: Any, *_: Any) -> Any:
    return probabilities.argmax(-1), probabilities.max(-1)


class TextRecognizer:
    def __init__(self, predictor: Any) -> None:
        require(predictor, "TextRecRunnerPredictor")
        self._predictor, self._sizes = predictor, predictor.pre_tfs["ReisizeNorm"]
        require(self._sizes, "OCRReisizeNormImg")
        require(predictor.pre_tfs["ToBatch"], "ToBatch")
        require(predictor.post_op, "CTCLabelDecode")
        if predictor.post_op.reverse:
            raise UnsupportedError("its decoder reverses the text")
        depth, self._height, self._width = self._sizes.input_shape or self._sizes.rec_image_shape
        if depth != 3:
            raise UnsupportedError(f"its model takes {depth} channels")
        self._model = image_model(
            predictor, from_bytes, to_labels, height=self._height, extra_rows=1
        )

    def __call__(self, sources: Sequence[Any], return_word_box: bool = False) -> dict[str, Any]:
        """Return the columns of one batch's results."""
        predictor = self._predictor
        lines = read(predictor.pre_tfs["Read"], sources)
        ratios = [line.shape[1] / line.shape[0] for line in lines]
        labels, scores = self._model.run({"images": self._batch(lines, ratios)})
        if return_word_box or predictor.return_word_box:
            texts, means = self._with_words(labels, scores, ratios)
        else:
            texts, means = _spell(predictor.post_op.character, labels, scores)
        if predictor.model_name in ARABIC:
            texts = list(map(_as_displayed, texts))
        fonts = [predictor.vis_font] * len(lines)
        return {"input_img": lines, "rec_text": texts, "rec_score": means, "vis_font": fonts}

    def _batch(self, lines: Sequence[Image], ratios: Sequence[float]) -> Image:
        """The result depends on the padded width, so that is exactly PaddleX's."""
        height = self._height
        if self._sizes.input_shape is None:
            least, most = self._width / height, self._sizes.max_imgW
            padded = [min(int(height * max(ratio, least)), most) for ratio in ratios]
            widths = list(map(min, padded, [math.ceil(height * ratio) for ratio in ratios]))
        else:
            padded = widths = [self._width] * len(lines)
        batch = np.zeros((len(lines), height + 1, max(padded), 3), "uint8")
        for rows, line, width in zip(batch, lines, widths, strict=True):
            cv2.resize(line, (width, height), rows[:height, :width])
            rows[height, :width] = 255
        return batch

    def _with_words(
        self, labels: NDArray[Any], scores: NDArray[Any], ratios: Sequence[float]
    ) -> tuple[list[Any], list[float]]:
        """Give each text its words' columns, and the number of columns that are not padding."""
        found = self._predictor.post_op.decode(labels, scores, True, True)
        _, height, width = self._sizes.rec_image_shape
        widest = max(width / height, *ratios)
        # PaddleX pairs the lines with the sorted ratios, whatever the order of the lines.
        texts = [
            (text, [columns * (ratio / widest), *words])
            for (text, _, (columns, *words)), ratio in zip(found, sorted(ratios), strict=True)
        ]
        return texts, [mean for _, mean, _ in found]


def _spell(
    alphabet: Sequence[str], labels: NDArray[Any], scores: NDArray[Any]
) -> tuple[list[Any], list[float]]:
    """Drop blanks and repeats, as connectionist temporal classification prescribes."""
    kept = labels != 0
    kept[:, 1:] &= labels[:, 1:] != labels[:, :-1]
    letters, sure = [alphabet[label] for label in labels[kept].tolist()], scores[kept]
    texts, means, start = [], [], 0
    for count in kept.sum(axis=1).tolist():
        texts.append("".join(letters[start : start + count]))
        means.append(float(sure[start : start + count].sum() / np.float32(count or 1)))
        start += count
    return texts, means


def _as_displayed(text: Any) -> Any:
    from bidi.algorithm import get_display

    return get_display(text) if isinstance(text, str) else (_as_displayed(text[0]), text[1])


@adapter.replaces(f"{MODULE}:TextRecRunnerPredictor.apply", split=by_batch)
def recognize_text(predictor: Any, sources: Sequence[Any], **options: Any) -> list[Any]:
    columns = TextRecognizer(predictor)(sources, **known(options, "return_word_box"))
    return results_of(predictor, sources, columns)
