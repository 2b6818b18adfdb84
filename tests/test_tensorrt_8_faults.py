"""The reference device shows TensorRT 8.6's faults to converters that add raw layers."""

import numpy as np
import paddle
import pytest

import core

LARGE = np.int32([2**30 + 4, 2**30 + 1])


@pytest.fixture
def run(rtx, program):
    def convert_and_run(build, version, x):
        family = core.Family("raw")
        family.converter("pd_op.abs", priority=1)(
            lambda t, *, ctx: ctx.layer(build, t, shape=t.shape)
        )
        model = program(paddle.abs, x.dtype.name, x=x.shape)
        return core.compile(model, version, device="reference", plugins=[family])(x)[0]

    return convert_and_run


def constant(net, data):
    return net.network.add_constant(data.shape, net.weights(data)).get_output(0)


def largest(net, x):
    return net.network.add_reduce(x, net.trt.ReduceOperation.MAX, 1, True)


def halved(net, x):
    two = constant(net, np.int32([2]))
    return net.network.add_elementwise(x, two, net.trt.ElementWiseOperation.FLOOR_DIV)


@pytest.mark.parametrize(
    ("build", "exact", "rounded"), [(largest, 2**30 + 4, 2**30), (halved, 2**29 + 2, 2**29)]
)
def test_integers_go_through_floats(run, build, exact, rounded):
    assert (run(build, "10.x", LARGE)[0], run(build, "8.x", LARGE)[0]) == (exact, rounded)


def plus_infinity(net, x):
    infinity = constant(net, np.float32([np.inf]))
    return net.network.add_elementwise(x, infinity, net.trt.ElementWiseOperation.SUM)


def joined_pad(net, x):
    pad = net.network.add_slice(x, [-1], [3], [1])
    pad.mode = net.trt.SampleMode.FILL
    pad.set_input(4, constant(net, np.array(7, "float32")))
    return net.network.add_concatenation([pad.get_output(0), x])


def count_only(net, x):
    found = net.network.add_non_zero(x).get_output(0)
    return net.network.add_cast(net.network.add_shape(found).get_output(0), net.trt.float32)


def exchanged(net, x):
    loop = net.network.add_loop()
    loop.add_trip_limit(constant(net, np.array(3, "int32")), net.trt.TripLimit.COUNT)
    first, second = map(loop.add_recurrence, (constant(net, np.float32([5, 6])), x))
    first.set_input(1, second.get_output(0))
    second.set_input(1, first.get_output(0))
    return loop.add_loop_output(second.get_output(0), net.trt.LoopOutput.LAST_VALUE)


def doubled_places(net, x):
    found = net.network.add_non_zero(x).get_output(0)
    loop = net.network.add_loop()
    loop.add_trip_limit(constant(net, np.array(3, "int32")), net.trt.TripLimit.COUNT)
    carried = loop.add_recurrence(net.network.add_cast(found, net.trt.float32).get_output(0))
    places = carried.get_output(0)
    twice = net.network.add_elementwise(places, places, net.trt.ElementWiseOperation.SUM)
    carried.set_input(1, twice.get_output(0))
    last = loop.add_loop_output(places, net.trt.LoopOutput.LAST_VALUE).get_output(0)
    return net.network.add_reduce(last, net.trt.ReduceOperation.SUM, 1, False)


def top_of_five_axes(net, x):
    table = constant(net, np.float32([3, 5, 7, 4]).reshape(2, 2, 1, 1, 1))
    top = net.network.add_topk(table, net.trt.TopKOperation.MAX, 1, 1 << 1)
    flat = net.network.add_shuffle(top.get_output(0))
    flat.reshape_dims = [2]
    return net.network.add_elementwise(flat.get_output(0), x, net.trt.ElementWiseOperation.SUM)


@pytest.mark.parametrize(
    ("build", "expected", "message"),
    [
        (plus_infinity, [np.inf, np.inf], "1e38"),
        (joined_pad, [7, 0, 2, 0, 2], "cannot concatenate a slice that has a fill value"),
        (exchanged, [5, 6], "recurrences exchange theirs"),
        (doubled_places, [8], "where the data decides a size"),
        (top_of_five_axes, [5, 9], "fourth from last"),
        (count_only, [1, 1], "unless its coordinates are used"),
    ],
)
def test_networks_that_only_8_rejects(run, build, expected, message):
    x = np.float32([0, 2])
    assert run(build, "10.x", x).tolist() == expected
    with pytest.raises(core.Error, match=message):
        run(build, "8.x", x)


@pytest.mark.parametrize(
    ("version", "heads", "opts", "tuned"),
    [
        ("8.x", 1, [1], [2]),
        ("8.x", 1, [3], [3]),
        ("8.x", 1, [3, 1, 2], [3, 2]),
        ("8.x", 2, [1], [1]),
        ("8.x", 2, [3, 1], [3, 1]),
        ("10.x", 1, [1], [1]),
    ],
)
def test_a_stack_of_one_matrix_is_tuned_as_two(version, heads, opts, tuned, rtx, program, networks):
    model = program(lambda x: x @ x, x=[-1, heads, 4, 4])
    least, *middle, most = ((batch, heads, 4, 4) for batch in (1, *opts, 3))
    core.compile(model, version, shapes={"x": (least, middle, most)}, device="reference")
    assert [shapes["x"][0] for _, profiles in networks for shapes in profiles] == tuned
