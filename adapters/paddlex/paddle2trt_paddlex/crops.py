"""Cutting lines out of a page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from paddle2trt.adapters import one_at_a_time, parallel

from .batches import Image
from .text_boxes import Corners, corners_of

VERTICAL = 1.5  # a line this much taller than wide is laid on its side


def crop_lines(cropper: Any, page: Image, boxes: Sequence[Any]) -> list[Image]:
    """Return the pixels that `cropper` gives. Some are views of the page."""
    page = np.ascontiguousarray(page)  # or OpenCV would copy it for each line
    with one_at_a_time():
        corners = [corners_of(cv2.minAreaRect(box)) for box in np.array(boxes, "int32")]
    slices = [_sliced(page, one) for one in corners]
    others = [one for one, line in zip(corners, slices, strict=True) if line is None]
    warped = iter(
        parallel(lambda one: cropper.get_rotate_crop_image(page, np.array(one, "float32")), others)
    )
    return [next(warped) if line is None else line for line in slices]


def _sliced(page: Image, corners: Corners) -> Image | None:
    """An upright rectangle on whole pixels needs no warp, which would only copy them."""
    left, top, right, bottom = map(int, (*corners[0], *corners[2]))
    is_upright = corners == [[left, top], [right, top], [right, bottom], [left, bottom]]
    if not (is_upright and 0 <= top < bottom <= len(page) and 0 <= left < right <= page.shape[1]):
        return None
    line = page[top:bottom, left:right]
    return np.rot90(line) if (bottom - top) / (right - left) >= VERTICAL else line
