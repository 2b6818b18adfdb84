"""Shape arithmetic and in-place writes that pass through several ops, in one engine."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from core.testing import Case, Input

X = Input((1, 4, 2), (2, 4, 3), (3, 4, 6))


def sizes(x):
    shape = paddle.shape(x)
    return [shape[axis] for axis in range(x.ndim)]


def reshape_to_stacked_sizes(x):
    n, c, w = sizes(x)
    return x.reshape(paddle.stack([w, n, c]))


def shapes_as_lists(x):
    n, _, w = sizes(x)
    row = x[:1, :1]
    return [
        x.reshape([n * 2, -1, w]),
        row.expand([n, w, w]),
        row.tile([w, 1, n]),
        paddle.full([n, 2, w], 1.5),
    ]


def bounds_from_sizes(x):
    n, _, w = sizes(x)
    return [x[:, :, : w // 2], x[:, n], x[:, :, w - 1 :: -2], *paddle.split(x, [n, -1], 1)]


def positions(x):
    n, _, w = sizes(x)
    return [
        paddle.arange(w, dtype="int64"),
        paddle.arange(n, w * 4, 2, dtype="int64").unsqueeze(0).tile([n, 1]),
    ]


def grid(x):
    n, _, w = sizes(x)
    return paddle.stack(
        paddle.meshgrid(paddle.arange(n, dtype="float32"), paddle.arange(w, dtype="float32")), -1
    )


def places_in_order(x):
    """As PPDocLayoutV3 turns its votes into a reading order."""
    order = x.sum(1).argsort(1)
    batch = paddle.arange(sizes(x)[0]).reshape([-1, 1]).expand_as(order)
    places = paddle.arange(x.shape[2]).expand_as(order)
    return paddle.index_put(paddle.full_like(order, -1), [batch, order], places)


def causal_mask(x):
    w = sizes(x)[2]
    return paddle.triu(paddle.full([w, w], -np.inf), 1)


def rows_of_each_sample(x, index):
    batch = paddle.arange(sizes(x)[0]).unsqueeze(-1).tile([1, index.shape[1]])
    return paddle.gather_nd(x, paddle.stack([batch, index], -1))


def five_hundred_ops(x):
    for _ in range(100):
        x = paddle.roll(x.transpose([1, 0]).flip(0).unsqueeze(0), 1, 2)[0]
    return x


def reads_around_a_slice_write(x, row):
    target = paddle.assign(x)
    before = target.flip(1)
    target[:, 1] = row
    target[:, 2:, ::2] = 7.0
    return [before, target.flip(1), x.flip(1)]


def reads_around_an_assignment(x, y):
    target = paddle.zeros_like(x)
    before = paddle.concat([target, x])
    paddle.assign(y, target)
    return [before, paddle.concat([target, x])]


def reads_after_a_scatter(x, index, rows):
    target = paddle.assign(x)
    paddle._C_ops.scatter_(target, index, rows, True)
    return target.transpose([1, 0])


def write_in_a_loop(x, classes, count):
    def body(i, table):
        table = paddle.static.setitem(
            table, (slice(None), i), paddle.nn.functional.one_hot(classes[i], 3)
        )
        return [i + 1, table]

    start = [paddle.zeros([], "int64"), paddle.assign(x)]
    last, table = paddle.static.nn.while_loop(lambda i, _: i < count, body, start)
    return table, last


CASES = [
    Case(
        ["pd_op.shape64", "pd_op.slice", "pd_op.stack", "pd_op.reshape"],
        reshape_to_stacked_sizes,
        X,
    ),
    Case(
        ["pd_op.reshape", "pd_op.expand", "pd_op.tile", "pd_op.full_with_tensor"],
        shapes_as_lists,
        X,
    ),
    Case(["pd_op.slice", "pd_op.strided_slice", "pd_op.split"], bounds_from_sizes, X),
    Case("pd_op.arange", positions, X),
    Case(["pd_op.meshgrid", "pd_op.arange"], grid, X),
    Case("pd_op.triu", causal_mask, X),
    Case(
        "pd_op.gather_nd",
        rows_of_each_sample,
        X,
        Input((1, 5), (2, 5), (3, 5), dtype="int64", low=0),
    ),
    Case("pd_op.transpose", five_hundred_ops, Input((3, 4)), name="500-ops"),
    Case(
        ["pd_op.set_value_with_tensor_", "pd_op.set_value_"],
        reads_around_a_slice_write,
        X,
        Input((2,), (3,), (6,)),
    ),
    Case("pd_op.assign_out_", reads_around_an_assignment, X, X),
    Case(
        ["pd_op.argsort", "pd_op.index_put"],
        places_in_order,
        Input((1, 20, 20), (3, 20, 20), (4, 20, 20)),
        precisions=["fp32"],
    ),
    Case("pd_op.scatter_", reads_after_a_scatter, Input((4, 3)), np.array([2, 0]), Input((2, 3))),
    Case(
        ["pd_op.one_hot", "pd_op.while"],
        write_in_a_loop,
        Input((2, 5, 3)),
        Input((5, 2), dtype="int32", low=0, high=2),
        np.array(3),
        name="loop",
    ),
    Case(
        "pd_op.slice",
        lambda x, last: x[:, : last + 1].flatten(1),
        X,
        np.array(2),
        refuses={"rtx": "NonZero"},
        name="data-bound",
    ),
    Case(
        ["pd_op.unpool", "pd_op.max_pool2d_with_index"],
        lambda x: [F.max_unpool2d(*F.max_pool2d(x, n, 2, return_mask=True), n, 2) for n in (2, 4)],
        Input((1, 2, 4, 6), (2, 2, 4, 6), (3, 2, 4, 6)),
        name="pooled",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_chain_is_one_engine(prove, case):
    assert prove(case).to_dict()["engines"] == 1
