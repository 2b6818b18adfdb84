"""The precisions that TensorRT 8.6's builder is told, on a stand-in for its network."""

from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from paddle.nn.functional import softmax
from paddle.static.nn import cond, while_loop

import core
from paddle2trt_compiler.network.description import decode
from paddle2trt_compiler.network.flow import Flow
from paddle2trt_compiler.targets.trt8.api_adapter import WeaklyTypedAdapter
from paddle2trt_runtime.gpu.libraries import Library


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
        self.clear_flag = self.flags.remove
        self.set_preview_feature = self.features.__setitem__


@pytest.fixture
def adapter():
    made = object.__new__(WeaklyTypedAdapter)
    enums = ("BuilderFlag", "DataType", "LayerType", "PreviewFeature")
    made.trt = SimpleNamespace(**dict.fromkeys(enums, Names()))
    made.library = Library("tensorrt", "8.6.1")
    return made


def told(*layers):
    return [(layer.precision, layer.output_type) for layer in layers]


def test_fp32_layers_are_float32_where_the_builder_allows_it(adapter):
    network, config = Network(), Config()
    plain, shuffled = network.add("CONSTANT"), network.add("CONSTANT")
    shuffle = network.add("SHUFFLE", shuffled)
    less = network.add("ELEMENTWISE", plain, shuffle, dtype="BOOL")
    cast = network.add("CAST", less)
    index = network.add("CONSTANT", dtype="INT32")
    gather = network.add("GATHER", cast, index)
    adapter.set_precision(config, network, True, range(network.num_layers))
    assert config.flags == {"FP16", "OBEY_PRECISION_CONSTRAINTS"}
    assert told(plain, gather) == [("FLOAT", "FLOAT")] * 2
    assert told(shuffled, less) == [(None, "FLOAT"), ("FLOAT", None)]
    assert told(shuffle, cast, index) == [(None, None)] * 3


def test_an_engine_without_float16_is_told_nothing(adapter):
    network, config = Network(), Config()
    convolution = network.add("CONVOLUTION", network.add("CONSTANT"))
    adapter.set_precision(config, network, False, [1])
    next(adapter.attempts(config, network))
    assert (config.flags, told(convolution)) == (set(), [(None, None)])


@pytest.mark.parametrize("kind", ["CONVOLUTION", "MATRIX_MULTIPLY", "NORMALIZATION"])
def test_heavy_layers_are_held_to_float16_at_the_first_attempt_only(adapter, kind):
    network, config = Network(), Config()
    fp32_layers = network.add(kind, network.add("CONSTANT"))
    heavy = network.add(kind, fp32_layers)
    relu = network.add("ACTIVATION", heavy)
    pool = network.add("POOLING", relu)
    gate = network.add("ACTIVATION", pool)
    adapter.set_precision(config, network, True, [1])
    attempts = adapter.attempts(config, network)
    next(attempts)
    assert told(heavy, relu, pool, gate) == [("HALF", "HALF")] * 2 + [(None, None)] * 2
    next(attempts)
    assert told(fp32_layers, heavy, relu) == [("FLOAT", "FLOAT"), (None, None), (None, None)]
    assert config.features == {"FASTER_DYNAMIC_SHAPES_0805": False}


def test_the_activation_of_an_fp32_gate_is_held_with_its_product(adapter):
    network, config = Network(), Config()
    image = network.add("CONVOLUTION", network.add("CONSTANT"))
    squeezed = network.add("CONVOLUTION", network.add("POOLING", image))
    relu = network.add("ACTIVATION", squeezed)
    gate = network.add("ACTIVATION", network.add("CONVOLUTION", relu))
    product = network.add("ELEMENTWISE", image, gate)
    adapter.set_precision(config, network, True, [3, 5])
    next(adapter.attempts(config, network))
    assert told(relu, gate, product) == [(None, None)] + [("HALF", "HALF")] * 2


def test_beside_int8_layers_only_the_others_are_held(adapter):
    adapter.trt.ProfilingVerbosity = Names()
    network, config = Network(), Config()
    x = network.add("CONSTANT")
    pair = network.add("DEQUANTIZE", network.add("QUANTIZE", x))
    convolution, plain = network.add("CONVOLUTION", x, pair), network.add("CONVOLUTION", x)
    product = network.add("MATRIX_MULTIPLY", x, network.add("SHUFFLE", pair))
    relu, skip = network.add("ACTIVATION", convolution), network.add("ELEMENTWISE", plain, pair)
    adapter.set_precision(config, network, True, [])
    next(adapter.attempts(config, network))
    assert config.flags == {"FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"}
    assert told(convolution, product, relu, skip, plain) == [(None, None)] * 4 + [("HALF", "HALF")]


@pytest.mark.parametrize(("dtype", "count"), [("FLOAT", 3), ("HALF", 2)])
def test_the_last_attempt_is_in_float32_if_no_tensor_is_float16(adapter, recwarn, dtype, count):
    network, config = Network(), Config()
    network.add("CONVOLUTION", network.add("CAST", dtype=dtype))
    adapter.set_precision(config, network, True, [])
    halves = ["FP16" in config.flags for _ in adapter.attempts(config, network)]
    assert halves == [True, True, False][:count]
    assert ["built in fp32" in str(one.message) for one in recwarn] == [True] * (count - 2)


def test_fp32_state_that_is_carried_takes_float16_away(adapter):
    network, config = Network(), Config()
    convolution = network.add("CONVOLUTION", network.add("CONSTANT"))
    adapter.set_precision(config, network, True, [])
    with pytest.warns(UserWarning, match="built in fp32"):
        next(adapter.attempts(config, network, fault_in_fp16="rounds it"))
    assert (config.flags, told(convolution)) == (set(), [(None, None)])


def halved_twice(x):
    start = [paddle.zeros([], "int32"), x.exp()]
    return while_loop(lambda count, _: count < 2, lambda n, y: (n + 1, y * 0.5), start)[1]


def chosen(x):
    return cond(x.sum() > 0, lambda: x + 1e-9, lambda: x + 1).log()


@pytest.mark.parametrize(
    ("function", "kept_fp32", "carries"),
    [
        (halved_twice, ["while", "scale"], True),
        (chosen, [], True),
        (halved_twice, [], False),
        (halved_twice, ["exp"], False),
    ],
)
def test_fp32_state_through_a_loop_or_branch_is_noticed(
    function, kept_fp32, carries, rtx, program, networks
):
    model = program(lambda x: [function(x), x.tanh()], x=[2, 3])
    core.compile(model, "8.x", device="reference", precision="fp16", keep_fp32=kept_fp32)
    assert [bool(made.fault_in_fp16) for made, _ in networks] == [carries]


@pytest.mark.parametrize(
    ("parts", "noticed"),
    [
        (lambda x, ids: [ids.astype("float32"), x.tanh()], True),
        (lambda x, ids: [x, ids.astype("float32") * 2], True),
        (lambda x, ids: [ids.astype("float32"), (ids + 1).astype("float32")], False),
        (lambda x, ids: [x.argmax(1, keepdim=True).astype("float32"), x.tanh()], False),
    ],
    ids=["beside scores", "scaled", "alone", "labels"],
)
def test_large_integers_beside_floats_are_noticed(parts, noticed, rtx, program, networks):
    dtypes = {"x": "float32", "ids": "int32"}
    model = program(lambda x, ids: paddle.concat(parts(x, ids), 1), dtypes, x=[2, 3], ids=[2, 1])
    core.compile(model, "8.x", device="reference", precision="fp16")
    assert [bool(made.fault_in_fp16) for made, _ in networks] == [noticed]


@pytest.mark.parametrize(
    ("function", "noticed"),
    [
        (lambda x: softmax(x)[:, 1:].log(), True),
        (lambda x: (softmax(x).T + 1e-20).log(), True),
        (lambda x: softmax(x[:, 1:]).log(), False),
        (lambda x: (softmax(x).T + 1e-4).log(), False),
    ],
    ids=["sliced", "transposed", "sliced before", "swamped"],
)
def test_small_numbers_that_are_copied_are_noticed(function, noticed, rtx, program, networks):
    model = program(lambda x: function(x @ x.T), x=[3, 4])
    core.compile(model, "8.x", device="reference", precision="fp16")
    assert [bool(made.fault_in_fp16) for made, _ in networks] == [noticed]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: (x.sigmoid() * x.exp() + 1e-30).log(), 0),
        (lambda x: x / x.sigmoid().T, 0),
        (lambda x: x.sigmoid() / x, 1),
        (lambda x: (x.sigmoid() + 1e-3).log(), 1),
    ],
    ids=["logarithm", "divisor", "dividend", "swamped"],
)
def test_a_sigmoid_whose_tail_is_magnified_is_decomposed(function, left, rtx, program):
    compiled = core.compile(program(function, x=[4, 4]), "8.x", device="reference")
    assert len(Flow(decode(compiled.model.steps[0].blob)).of_type("ACTIVATION")) == left


@pytest.mark.parametrize("number", [1e-9, -1 / 1.125, 0.1, 2049, -60001.3, 1e-37, 1e-44])
def test_an_fp32_number_is_exact_though_each_constant_is_rounded(number, rtx, program):
    model = program(lambda x: [x * number, x.tanh()], x=[2])
    options = {"device": "reference", "precision": "fp16", "keep_fp32": ["scale"]}
    compiled = core.compile(model, "8.x", **options)
    assert compiled(np.float32([1, 1]))[0].tolist() == [np.float32(number)] * 2
    for layer in Flow(decode(compiled.model.steps[0].blob)).of_type("CONSTANT"):
        assert layer.attrs["weights"].astype("float16") == layer.attrs["weights"]


@pytest.mark.parametrize(("fp32_layers", "left"), [(0, 2), (1, 1), (2, 2)])
def test_an_fp32_sigmoid_is_decomposed_beside_an_fp16_one(fp32_layers, left, rtx, program):
    model = program(lambda x, y: [x.sigmoid(), y.sigmoid()], x=[4], y=[4])
    ops = [op for op in core.plan(model).to_dict()["ops"] if op["name"] == "pd_op.sigmoid"]
    kept_fp32 = [f"sigmoid#{op['id']}" for op in ops[:fp32_layers]]
    compiled = core.compile(model, "8.x", device="reference", precision="fp16", keep_fp32=kept_fp32)
    x = np.float32([-np.inf, 0, np.inf, np.nan])
    np.testing.assert_array_equal(compiled(x, x), [[0, 0.5, 1, np.nan]] * 2)
    assert len(Flow(decode(compiled.model.steps[0].blob)).of_type("ACTIVATION")) == left


def test_an_fp32_number_is_computed_anew_for_each_reader(rtx, program):
    """Its readers may land in two fusions, and what passes between them may be float16."""
    model = program(lambda x, y: [x * 0.1, y * 0.1, x.tanh()], x=[2], y=[2])
    compiled = core.compile(model, "8.x", device="reference", precision="fp16", keep_fp32=["scale"])
    flow = Flow(decode(compiled.model.steps[0].blob))
    assert max(len(flow.readers[one.outputs[0]]) for one in flow.of_type("ELEMENTWISE")) == 1
