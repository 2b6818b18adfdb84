"""paddle2trt converters: detection and image sampling."""

from . import anchors, deformable, nms, proposals, roi, sampling, yolo
from .registry import family

__all__ = ["anchors", "deformable", "family", "nms", "proposals", "roi", "sampling", "yolo"]
