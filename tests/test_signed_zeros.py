"""A zero has Paddle's sign, where a later op can tell."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from core.testing import Case

SIGNS = np.float32([[0, -0.0, 2, -2, 0.25, -0.25]])
MAKING_ZEROS = {
    "scale": lambda x: x * (x > 0).cast("float32") * 2,
    "add": lambda x: x + paddle.zeros([1]),
    "sum": lambda x: x.sum(0),
    "cumsum": lambda x: x.cumsum(0),
    "thresholded_relu": F.thresholded_relu,
    "hardshrink": F.hardshrink,
    "selu": F.selu,
}


def showing_signs(x):
    return [paddle.atan2(x, -paddle.ones([1])), paddle.copysign(paddle.ones([1]), x.tanh()), 1 / x]


@pytest.mark.parametrize("name", MAKING_ZEROS)
def test_a_zero_has_paddles_sign_where_an_op_can_tell(name, prove):
    prove(
        Case(
            "pd_op.atan2",
            lambda x: showing_signs(MAKING_ZEROS[name](x)),
            SIGNS,
            precisions=["fp32"],
        )
    )


def test_a_bias_of_0_before_the_factor(prove):
    def function(x):
        return showing_signs(paddle.scale(x, -2, 0, bias_after_scale=False))

    prove(Case("pd_op.scale", function, SIGNS, precisions=["fp32"]))
