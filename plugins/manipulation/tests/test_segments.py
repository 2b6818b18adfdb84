"""A graph's messages, segments, and counts."""

import numpy as np
import paddle
import pytest
from paddle import geometric

from core.testing import Case, Input

FP32 = {"precisions": ["fp32"]}
NODES, ENDS = Input((4, 2)), Input((5,), dtype="int32", low=0, high=3)
POOLS = ("sum", None), ("mean", 6), ("max", None), ("min", 5)
SEGMENTS = Input(data=np.int64([1, 1, 3, 3, 3]), constant=True)


def received(x, sources, targets):
    return [geometric.send_u_recv(x, sources, targets, *pool) for pool in POOLS]


def weighed(x, edges, sources, targets):
    forms = zip(("add", "mul", "sub", "div"), POOLS, strict=True)
    return [geometric.send_ue_recv(x, edges, sources, targets, how, *pool) for how, pool in forms]


def sent(x, y, sources, targets):
    return [geometric.send_uv(x, y, sources, targets, how) for how in ("add", "mul")]


def segments(x, groups):
    return [getattr(geometric, f"segment_{pool}")(x, groups) for pool, _ in POOLS]


CASES = [
    Case("pd_op.send_u_recv", received, NODES, ENDS, ENDS, **FP32),
    Case("pd_op.send_ue_recv", weighed, NODES, Input((5, 1), low=1), ENDS, ENDS, **FP32),
    Case(
        "pd_op.send_ue_recv",
        lambda x, edges, ends: geometric.send_ue_recv(x, edges, ends, ends, "add", "max"),
        NODES,
        np.float32([[1], [np.nan], [2], [3], [4]]),
        ENDS,
        raises="no defined extreme",
        name="nan",
        **FP32,
    ),
    Case("pd_op.send_uv", sent, NODES, Input((4, 3, 2)), ENDS, ENDS),
    Case("pd_op.segment_pool", segments, Input((5, 2)), SEGMENTS),
    Case(
        "pd_op.bincount",
        lambda x, weights: [paddle.bincount(x, weights, least) for least in (0, 7)],
        SEGMENTS,
        Input((5,)),
    ),
    Case("pd_op.bincount", paddle.bincount, SEGMENTS, SEGMENTS, refuses="float64", name="integers"),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_grouping(prove, case):
    prove(case)
