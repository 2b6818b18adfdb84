"""TensorRT 8.6's builder can crash if other layers compute an output a second time."""

import pytest

import core
from core.testing import Case, Input
from paddle2trt_compiler.network.description import decode
from paddle2trt_compiler.network.flow import Flow

SHAPE = [2, 3, 32]


def centred(x, axis=-1):
    return x - x.mean(axis, keepdim=True)


def standardized(x, weights):
    """As in PatchTST. The variance centres `x` once more, and the guards make that an output."""
    return centred(x) / (x.std(-1, keepdim=True) + 1e-5) @ weights


# Each says how many subtractions the network needs.
FUNCTIONS = {
    "an output": (lambda x: (centred(x).tanh(), centred(x)), 1),
    "two outputs": (lambda x: (centred(x), centred(x)), 1),
    "other axes": (lambda x: (centred(x, 1).tanh(), centred(x)), 2),
    "other operands": (lambda x: (centred(x.tanh()).tanh(), centred(x)), 2),
    "another order": (lambda x: ((x.mean(-1, keepdim=True) - x).tanh(), centred(x)), 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_matches_paddle(prove, name):
    prove(Case([], FUNCTIONS[name][0], Input(SHAPE)))


def test_a_watched_tensor(prove):
    prove(Case([], standardized, Input(SHAPE), Input((32, 8), low=-1, high=1, constant=True)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_equal_layers_are_merged(rtx, program, name):
    function, expected = FUNCTIONS[name]
    compiled = core.compile(program(function, x=SHAPE), "8.x", device="reference")
    needed = Flow(decode(compiled.model.steps[0].blob)).layers
    assert sum(layer.attrs.get("op") == "SUB" for layer in needed) == expected
