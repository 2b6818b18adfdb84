"""From a map of text probabilities to the rectangles around its lines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from paddle2trt.adapters import UnsupportedError, one_at_a_time

Corners = list[list[float]]  # top left, top right, bottom right and bottom left, as (x, y)


def find_boxes(
    settings: Any,
    probabilities: NDArray[np.float32],
    page_shape: Sequence[int],
    threshold: float,
    least_score: float,
    growth: float,
) -> tuple[NDArray[np.int16], list[float]]:
    """Return the corners on the page, and each rectangle's mean probability."""
    boxes, scores = [], []
    contours = _contours(probabilities > threshold)[: settings.max_candidates]
    with one_at_a_time():
        for contour in contours:
            core = cv2.minAreaRect(contour)
            if min(core[1]) < settings.min_size:
                continue
            corners = corners_of(core)
            if least_score > (score := _mean_inside(probabilities, corners)):
                continue
            line = cv2.minAreaRect(_grown(corners, growth))
            if min(line[1]) >= settings.min_size + 2:
                boxes.append(corners_of(line))
                scores.append(score)
    if not boxes:
        return np.empty(0, "int16"), scores
    page = np.array(page_shape[1::-1])
    scaled = np.array(boxes) * (page / probabilities.shape[::-1])
    return scaled.round().clip(0, page).astype("int16"), scores


def _contours(mask: NDArray[np.bool_]) -> list[Any]:
    """Return what OpenCV finds in the whole mask, in its order, without scanning the empty rows."""
    marked: Any = mask.any(axis=1)
    if not marked.any():
        return []
    kept = marked.copy()
    kept[1:] |= marked[:-1]  # one empty row keeps two bands apart
    rows = np.flatnonzero(kept)
    contours, _ = cv2.findContours(mask[rows].view("uint8"), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    shifts = np.zeros((len(rows), 2), "int32")
    shifts[:, 1] = rows - np.arange(len(rows))
    return [contour + shifts[contour[0, 0, 1]] for contour in contours]


def corners_of(rectangle: Any) -> Corners:
    a, b, c, d = sorted(cv2.boxPoints(rectangle).tolist(), key=itemgetter(0))
    top_left, bottom_left = (a, b) if a[1] < b[1] else (b, a)
    top_right, bottom_right = (c, d) if c[1] < d[1] else (d, c)
    return [top_left, top_right, bottom_right, bottom_left]


def _mean_inside(probabilities: NDArray[np.float32], corners: Corners) -> float:
    xs, ys = zip(*corners, strict=True)
    top, bottom = _extent(ys, probabilities.shape[0])
    left, right = _extent(xs, probabilities.shape[1])
    inside = np.zeros((bottom - top, right - left), "uint8")
    polygon = np.array([[(int(x - left), int(y - top)) for x, y in corners]], "int32")
    cv2.fillPoly(inside, polygon, 1)
    return cv2.mean(probabilities[top:bottom, left:right], inside)[0]


def _extent(coordinates: Sequence[float], size: int) -> tuple[int, int]:
    first, last = math.floor(min(coordinates)), math.ceil(max(coordinates))
    return min(max(first, 0), size - 1), min(max(last, 0), size - 1) + 1


def _grown(corners: Corners, growth: float) -> NDArray[np.int32]:
    """Add a margin to a line's core: its area over its perimeter, times `growth`."""
    import pyclipper

    polygon = np.array(corners, "float32")
    margin = cv2.contourArea(polygon) * growth / cv2.arcLength(polygon, True)
    clipper = pyclipper.PyclipperOffset()
    whole = [(int(x), int(y)) for x, y in corners]
    clipper.AddPath(whole, pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    outlines = clipper.Execute(margin)
    if len(outlines) != 1:
        raise UnsupportedError("a box does not grow into one outline")
    return np.array(outlines[0], "int32")
