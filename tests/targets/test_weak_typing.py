"""The precisions that TensorRT 8.6's builder is told, on a stand-in for its network."""

from types import SimpleNamespace

import paddle
import pytest
from paddle.static.nn import while_loop

import core
from core.targets.trt8.spelling import WeakSpelling
from paddle2trt_runtime.libraries import Library


class Names:
    """An enumeration whose members are their own names."""

    def __getattr__(self, name):
        return name


class Layer:
    num_outputs, precision, output_type = 1, None, None

    def __init__(self, kind, inputs, output):
        self.type, self.num_inputs = kind, len(inputs)
        self.get_input, self.get_output = inputs.__getitem__, lambda _: output

    @property
    def precision_is_set(self):
        return self.precision is not None

    def set_output_type(self, _, dtype):
        self.output_type = dtype

    def reset_precision(self):
        self.precision = None

    def reset_output_type(self, _):
        self.output_type = None


class Network:
    def __init__(self):
        self.layers, self.num_layers = [], 0
        self.get_layer = self.layers.__getitem__

    def add(self, kind, *sources, dtype="FLOAT"):
        output = SimpleNamespace(name=f"tensor {self.num_layers}", dtype=dtype)
        self.layers.append(Layer(kind, [source.get_output(0) for source in sources], output))
        self.num_layers += 1
        return self.layers[-1]


class Config:
    def __init__(self):
        self.flags, self.features = set(), {}
        self.set_flag, self.get_flag = self.flags.add, self.flags.__contains__
        self.set_preview_feature = self.features.__setitem__


@pytest.fixture
def spelling():
    made = object.__new__(WeakSpelling)
    enums = ("BuilderFlag", "DataType", "LayerType", "PreviewFeature")
    made.trt = SimpleNamespace(**dict.fromkeys(enums, Names()))
    made.library = Library("tensorrt", "8.6.1")
    return made


def told(*layers):
    return [(layer.precision, layer.output_type) for layer in layers]


def test_pinned_layers_are_float32_where_the_builder_allows_it(spelling):
    network, config = Network(), Config()
    plain, shuffled = network.add("CONSTANT"), network.add("CONSTANT")
    shuffle = network.add("SHUFFLE", shuffled)
    less = network.add("ELEMENTWISE", plain, shuffle, dtype="BOOL")
    cast = network.add("CAST", less)
    index = network.add("CONSTANT", dtype="INT32")
    gather = network.add("GATHER", cast, index)
    spelling.set_precision(config, network, True, range(network.num_layers))
    assert config.flags == {"FP16", "OBEY_PRECISION_CONSTRAINTS"}
    assert told(plain, gather) == [("FLOAT", "FLOAT")] * 2
    assert told(shuffled, less) == [(None, "FLOAT"), ("FLOAT", None)]
    assert told(shuffle, cast, index) == [(None, None)] * 3


def test_an_engine_without_float16_is_told_nothing(spelling):
    network, config = Network(), Config()
    convolution = network.add("CONVOLUTION", network.add("CONSTANT"))
    spelling.set_precision(config, network, False, [1])
    next(spelling.attempts(config, network))
    assert (config.flags, told(convolution)) == (set(), [(None, None)])


@pytest.mark.parametrize("kind", ["CONVOLUTION", "MATRIX_MULTIPLY", "NORMALIZATION"])
def test_heavy_layers_are_held_to_float16_at_the_first_attempt_only(spelling, kind):
    network, config = Network(), Config()
    pinned = network.add(kind, network.add("CONSTANT"))
    heavy = network.add(kind, pinned)
    relu = network.add("ACTIVATION", heavy)
    pool = network.add("POOLING", relu)
    gate = network.add("ACTIVATION", pool)
    spelling.set_precision(config, network, True, [1])
    attempts = spelling.attempts(config, network)
    next(attempts)
    assert told(heavy, relu, pool, gate) == [("HALF", "HALF")] * 2 + [(None, None)] * 2
    next(attempts)
    assert told(pinned, heavy, relu) == [("FLOAT", "FLOAT"), (None, None), (None, None)]
    assert config.features == {"FASTER_DYNAMIC_SHAPES_0805": False}


def test_beside_int8_layers_only_the_others_are_held(spelling):
    spelling.trt.ProfilingVerbosity = Names()
    network, config = Network(), Config()
    x = network.add("CONSTANT")
    pair = network.add("DEQUANTIZE", network.add("QUANTIZE", x))
    convolution, plain = network.add("CONVOLUTION", x, pair), network.add("CONVOLUTION", x)
    product = network.add("MATRIX_MULTIPLY", x, network.add("SHUFFLE", pair))
    relu, skip = network.add("ACTIVATION", convolution), network.add("ELEMENTWISE", plain, pair)
    spelling.set_precision(config, network, True, [])
    next(spelling.attempts(config, network))
    assert config.flags == {"FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"}
    assert told(convolution, product, relu, skip, plain) == [(None, None)] * 4 + [("HALF", "HALF")]


@pytest.mark.parametrize(("name", "allowed"), [("{ForeignNode[a...b]}", [1]), ("a + b", [0, 1, 2])])
def test_guarded_fusions_get_no_float16_port(spelling, name, allowed):
    def choice(*dtypes):
        return SimpleNamespace(get_algorithm_io_info=lambda at: SimpleNamespace(dtype=dtypes[at]))

    spelling.trt.IAlgorithmSelector = object
    spelling.guard_pins(config := Config())
    context = SimpleNamespace(name=name, num_inputs=1, num_outputs=1)
    choices = [choice("HALF", "FLOAT"), choice("INT32", "FLOAT"), choice("FLOAT", "HALF")]
    assert config.algorithm_selector.select_algorithms(context, choices) == allowed


def halved_twice(x):
    start = [paddle.zeros([], "int32"), x.exp()]
    return while_loop(lambda count, _: count < 2, lambda n, y: (n + 1, y * 0.5), start)[1]


@pytest.mark.parametrize(
    ("function", "pins", "fragile"),
    [
        (lambda x: (x * 2 + 1e-9).log(), [], True),
        (lambda x: x * 0.3, ["scale"], True),
        (lambda x: x.argmax(1).astype("float32"), ["cast"], True),
        (halved_twice, ["while", "scale"], True),
        (halved_twice, [], False),
        (lambda x: x * 0.3, [], False),
        (lambda x: x * 0.5, ["scale"], False),
        (lambda x: (x > 0).astype("float32") * -1e9, [], False),
    ],
)
def test_what_needs_the_guard(function, pins, fragile, rtx, program, networks):
    model = program(lambda x: [function(x), x.tanh()], x=[2, 3])
    core.compile(model, "8.x", device="reference", precision="fp16", keep_fp32=pins)
    assert [made.fragile for made, _ in networks] == [fragile]
