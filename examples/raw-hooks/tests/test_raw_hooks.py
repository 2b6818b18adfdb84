import paddle.nn.functional as F
import pytest

from core.testing import Case, Input

X = Input((1, 3, 2), (2, 3, 5), (4, 3, 9))
CASES = [
    Case("pd_op.softshrink", F.softshrink, X),
    Case("pd_op.softshrink", lambda x: F.softshrink(x * x, 1.25).flatten(1).sum(1), X),
    Case("pd_op.softshrink", F.softshrink, Input(()), refuses="0-D"),
]


@pytest.mark.parametrize("case", CASES)
def test_softshrink(case, prove):
    prove(case)
