import numpy as np
import paddle.nn.functional as F
import pytest

from core.testing import Case, Input

PADDINGS = ("zeros", "border", "reflection")
IMAGES = Input((1, 2, 1, 2), (2, 2, 5, 4), (3, 2, 6, 9))
GRID = Input((1, 1, 2, 2), (2, 4, 3, 2), (3, 5, 6, 2), low=-2.5, high=2.5)
VOLUMES = Input((1, 2, 1, 2, 2), (2, 2, 3, 5, 4), (2, 2, 4, 6, 5))
VOLUME_GRID = Input((1, 1, 1, 2, 3), (2, 2, 4, 3, 3), (2, 3, 5, 4, 3), low=-1.6, high=1.6)
HALVES = np.float32(np.stack(np.meshgrid(*[np.arange(-12, 13) / 8] * 2), -1)[None])


def sampled(mode, paddings=PADDINGS):
    return lambda x, grid: [
        F.grid_sample(x, grid, mode, padding, aligned)
        for padding in paddings
        for aligned in (True, False)
    ]


CASES = [
    Case("pd_op.grid_sample", sampled("bilinear"), IMAGES, GRID, name="bilinear"),
    Case("pd_op.grid_sample", sampled("nearest"), IMAGES, GRID, name="nearest"),
    Case("pd_op.grid_sample", sampled("nearest"), Input((1, 1, 5, 4)), HALVES, name="halves"),
    Case("pd_op.grid_sample", sampled("bilinear", ["zeros"]), VOLUMES, VOLUME_GRID, name="volume"),
    Case("pd_op.grid_sample", sampled("nearest"), VOLUMES, VOLUME_GRID, name="volume-nearest"),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_sampling(case, prove):
    prove(case)
