"""A global average of a large image starts with a pool, on TensorRT 8 in fp16."""

import numpy as np
import paddle.nn.functional as F
import pytest

import core

RANGE = ((1, 4, 1, 1), (1, 4, 301, 250), (2, 4, 400, 400))


def average(x):
    return F.adaptive_avg_pool2d(x, 1)


@pytest.mark.parametrize(("device", "needs"), [("reference", "rtx"), ("cuda", "gpu")])
@pytest.mark.parametrize(
    ("declared", "options", "sizes"),
    [
        ([1, 4, 96, 104], {}, [(1, 4, 96, 104)]),
        ([1, 4, 100, 92], {}, [(1, 4, 100, 92)]),
        ([2, 4, 97, 110], {}, [(2, 4, 97, 110)]),
        (
            [-1, 4, -1, -1],
            {"shapes": {"x": RANGE}, "hot_shapes": {"x": [(1, 4, 257, 263)]}},
            [*RANGE, (1, 4, 257, 263), (2, 4, 9, 15)],
        ),
    ],
    ids=["by 8", "by 4", "odd", "dynamic"],
)
def test_every_pixel_counts_the_same(declared, options, sizes, device, needs, program, request):
    request.getfixturevalue(needs)
    options = options | {"precision": "fp16", "optimization_level": 0, "check": False}
    compiled = core.compile(program(average, x=declared), "8.x", device=device, **options)
    for shape in sizes:
        x = np.ones(shape, "float32")
        x[:, 1, -1], x[:, 2, :, -1], x[:, 3, 0] = 100, 100, 100
        expected = x.mean((2, 3), "float64", keepdims=True)
        np.testing.assert_allclose(compiled(x)[0], expected, rtol=5e-3)


@pytest.mark.parametrize(
    ("shape", "options", "pools"),
    [
        ([1, 4, 96, 104], {}, 1),
        ([1, 4, 56, 56], {}, 0),
        ([16, 48, 112, 112], {}, 0),
        ([1, 4, 96, 104], {"precision": "fp32"}, 0),
        ([1, 4, 96, 104], {"refittable": True}, 0),
    ],
)
def test_it_pools_first_only_where_that_is_faster(shape, options, pools, rtx, program, networks):
    options = {"precision": "fp16", "cache": False} | options
    core.compile(program(average, x=shape), "8.x", device="reference", **options)
    network = networks[-1][0].emitter.network
    layers = map(network.get_layer, range(network.num_layers))
    assert sum(layer.type.name == "POOLING" for layer in layers) == pools
