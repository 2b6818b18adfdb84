"""What the layers do with NaN and infinities."""

import numpy as np
import pytest

from paddle2trt_compiler.reference.evaluator import Evaluator

INF, NAN = np.inf, np.nan


def test_extremes_and_clips_pass_over_nan(net):
    x, y = net.x([NAN, 1.0]), net.x([2.0, NAN])
    larger, smaller, largest, clipped = net.run(
        (
            net.op("MAX", x, y),
            net.op("MIN", x, y),
            net.reduce(x, "ReduceOperation.MAX", 1, True),
            net.activation(x, "ActivationType.CLIP", alpha=-1.0, beta=5.0),
        )
    )
    assert larger.tolist() == smaller.tolist() == [2, 1]
    assert (largest.tolist(), clipped.tolist()) == ([1], [-1, 1])


def test_a_power_of_a_half_is_no_square_root(net):
    (result,) = net.run((net.op("POW", net.x([-INF, -0.0, -1.0, 4.0]), net.x([0.5])),))
    np.testing.assert_array_equal(result, [INF, 0, NAN, 2])
    assert not np.signbit(result[1])


@pytest.mark.parametrize(("version", "expected"), [((8, 6), [2, 0, -1]), ((10, 0), [2, 0, 1])])
def test_topk_has_no_index_for_an_infinity_on_tensorrt_8(net, version, expected):
    _, indices = net.topk(net.x([[1.0, -INF, 2.0]]), "TopKOperation.MAX", 3, 0b10)
    results = Evaluator(net.describe(indices), version).run(net.feeds)
    assert results[indices.name].tolist() == [expected]


def test_fast_math_flushes_subnormal_operands_and_rounds_angles(net):
    small, angle = net.x([1e-40]), net.x([1e6])
    logarithm, quotient, sine = net.run(
        (
            net.unary(small, "UnaryOperation.LOG"),
            net.op("DIV", small, small),
            net.unary(angle, "UnaryOperation.SIN"),
        )
    )
    assert logarithm == -INF and np.isnan(quotient)
    assert 1e-3 < abs(sine - np.sin(1e6)) < 0.1
