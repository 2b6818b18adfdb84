"""Slicing, expanding and splitting over drawn ranks, dtypes, bounds and dynamic axes."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from paddle import _C_ops as ops

from core.testing import Case, Input

MAX = 2**63 - 1
BOUNDS = st.integers(-8, 8) | st.sampled_from([MAX, -MAX, 2**31, -(2**31) - 1])
STEPS = st.sampled_from([1, 2, 3, 7, -1, -2, -5])
DTYPES = st.sampled_from(["float32", "int32", "int64", "bool"])
FIXED = st.integers(1, 4).map(lambda size: (size,) * 3)
AXIS = FIXED | st.lists(st.integers(1, 5), min_size=3, max_size=3).map(sorted)
AXES = st.lists(AXIS, min_size=1, max_size=6)  # the min, opt and max size of each

seeded = settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def tensor(axes, dtype):
    return Input(*zip(*axes, strict=True), dtype=dtype, low=-99, high=99)


def slicings(ndim, *columns):
    """Several lists of distinct axes, each with a list of every one of `columns`."""
    rows = st.tuples(st.integers(0, ndim - 1), *columns)
    table = st.lists(rows, min_size=1, unique_by=lambda row: row[0])
    return st.lists(
        table.map(lambda t: [list(c) for c in zip(*t, strict=True)]), min_size=3, max_size=3
    )


@seeded
@given(AXES, DTYPES, st.data())
def test_slice(prove, axes, dtype, data):
    drawn = data.draw(slicings(len(axes), BOUNDS, BOUNDS))

    def function(x):
        return [ops.slice(x, on, starts, ends, [1] * len(on), []) for on, starts, ends in drawn]

    prove(Case("pd_op.slice", function, tensor(axes, dtype)))


@seeded
@given(AXES, DTYPES, st.data())
def test_strided_slice(prove, axes, dtype, data):
    drawn = data.draw(slicings(len(axes), BOUNDS, BOUNDS, STEPS))

    def function(x):
        return [ops.strided_slice(x, *arguments) for arguments in drawn]

    prove(Case("pd_op.strided_slice", function, tensor(axes, dtype)))


@seeded
@given(st.lists(AXIS | st.just((1, 1, 1)), max_size=4), DTYPES, st.data())
def test_expand(prove, axes, dtype, data):
    shape = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    for low, _, high in axes:
        sizes = [-1, 1, 3] if high == 1 else [-1, high] if low == high else [-1]
        shape.append(data.draw(st.sampled_from(sizes)))
    x = tensor(axes, dtype) if axes else Input((), dtype=dtype)
    prove(Case("pd_op.expand", lambda x: ops.expand(x, shape), x))


@seeded
@given(AXES, DTYPES, st.lists(st.integers(0, 3), min_size=1, max_size=3), st.data())
def test_split(prove, axes, dtype, sections, data):
    axis = data.draw(st.integers(0, len(axes) - 1))
    axes[axis] = [size + sum(sections) for size in axes[axis]]
    sections.insert(data.draw(st.integers(0, len(sections))), -1)
    prove(Case("pd_op.split", lambda x: ops.split(x, sections, axis), tensor(axes, dtype)))


@seeded
@given(AXES, DTYPES, st.integers(1, 4), st.data())
def test_split_with_num(prove, axes, dtype, num, data):
    axis = data.draw(st.integers(0, len(axes) - 1))
    axes[axis] = [size * num for size in axes[axis]]
    prove(
        Case(
            "pd_op.split_with_num", lambda x: ops.split_with_num(x, num, axis), tensor(axes, dtype)
        )
    )
