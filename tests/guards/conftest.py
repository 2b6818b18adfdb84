import pytest

import core


@pytest.fixture(params=[("reference", "rtx"), ("cuda", "gpu")], ids=lambda param: param[0])
def build(request, program):
    device, needs = request.param
    request.getfixturevalue(needs)
    defaults = {"device": device, "optimization_level": 0, "cache": False}
    defaults |= {"trt_version": "8.x"} if device == "reference" else {}

    def build(function, *samples, **options):
        shapes = {f"x{index}": data.shape for index, data in enumerate(samples)}
        dtypes = {name: data.dtype.name for name, data in zip(shapes, samples, strict=True)}
        return core.compile(program(function, dtypes, **shapes), **defaults | options)

    return build
