"""The cases of paths.py that call a compiled model."""

from __future__ import annotations

from functools import partial

from path_cases import WIDTH, Job, Work, case, feeds, perceptron, repeated


@case("rows", "the call with inputs and results on the GPU", needs_gpu=True)
def numpy_call(job: Job) -> tuple[Work, Work]:
    shape = 64 * job.scale, WIDTH
    model = job.compile(job.saved(perceptron(WIDTH, 2), list(shape)))
    host = feeds(*shape)
    device = {"x": model.run(host, on_device=True)[0]}
    return repeated(partial(model.run, host)), repeated(partial(model.run, device, on_device=True))


@case("rows", "the model as one engine", needs_gpu=True)
def steps_on_paddle(job: Job) -> tuple[Work, Work]:
    shape = 64 * job.scale, WIDTH
    saved = job.saved(perceptron(WIDTH, 2), list(shape))
    split, whole = job.compile(saved, disable_ops=["tanh"]), job.compile(saved)
    return repeated(partial(split.run, feeds(*shape))), repeated(partial(whole.run, feeds(*shape)))
