import numpy as np
import paddle
import pytest

import core
from core.testing import Case, Input
from paddle2trt_example_custom_op import load_operator

snake = load_operator()
X = Input((1, 3, 2), (2, 3, 5), (4, 3, 9))
CASES = [
    Case("custom_op.snake", lambda x: snake(x, 1.0), X),
    Case("custom_op.snake", lambda x: snake(snake(x, 0.5), 2.0), X),
    Case("custom_op.snake", lambda x: snake(x, 0.0), X, refuses="frequency is 0"),
]


@pytest.mark.parametrize("case", CASES)
def test_snake(case, prove):
    prove(case)


class Net(paddle.nn.Layer):
    def forward(self, x):
        return snake(x, 2.0)


def test_without_the_plugin_paddle_runs_the_operator():
    spec = [paddle.static.InputSpec([3], "float32", "x")]
    assert core.plan(Net(), input_spec=spec).engines == 1
    options = {"block": ["example-custom-op"], "device": "reference", "cache": False}
    compiled, x = core.compile(Net(), input_spec=spec, **options), np.float32([0, 1, 2])
    assert compiled.report.engines == 0
    np.testing.assert_allclose(compiled(x)[0], x + np.sin(2 * x) ** 2 / 2, rtol=1e-6)
