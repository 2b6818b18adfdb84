"""A write through an alias of a weight is noticed, however large the weight is."""

import ctypes

import numpy as np
import paddle
import pytest

from paddle2trt.layers import weights, write_log
from paddle2trt.layers.weights import Weights

COUNT = 1 << 19  # 2 MiB
HOST = paddle.CPUPlace()


def adopted(adopt):
    def alias(weight):
        other = paddle.zeros([COUNT])
        adopt(other, weight)
        return other

    return alias


def at(address):
    return np.ctypeslib.as_array((ctypes.c_float * COUNT).from_address(address))


def in_numpy(weight):
    if not (alias := np.from_dlpack(weight)).flags.writeable:
        pytest.skip("needs a NumPy that can write through DLPack")
    return alias


HELD = {
    "DLPack to NumPy": in_numpy,
    "DLPack to Paddle": lambda w: paddle.utils.dlpack.from_dlpack(paddle.utils.dlpack.to_dlpack(w)),
    "DLPack of a view": lambda w: in_numpy(w[COUNT // 2 :]),
    "share_data": lambda w: paddle._C_ops.share_data(w),
    "set_": adopted(lambda other, w: other.set_(w)),
    "_share_buffer_to": adopted(lambda other, w: w._share_buffer_to(other)),
    "_share_data_with": adopted(lambda o, w: o.get_tensor()._share_data_with(w.get_tensor())),
    "_slice": lambda w: w._slice(5, COUNT),
    "to_tensor": lambda w: paddle.to_tensor(w.get_tensor()),
    "view": lambda w: w.reshape([-1, 1]),
}
POINTERS = {"data_ptr": lambda w: at(w.data_ptr()), "_ptr": lambda w: at(w.get_tensor()._ptr())}
ALIASES = HELD | POINTERS


@pytest.fixture(autouse=True)
def no_pointers_yet(monkeypatch):
    monkeypatch.setattr(write_log, "_pointed_to", set())
    write_log.start()


def watching(*tensors):
    watch = Weights(tensors)
    watch.seal()
    return watch


def assert_notices(watch, weight, alias):
    assert watch.are_unchanged()
    assert watch.are_unchanged()
    alias[-1] = 7
    assert np.array(weight)[-1] == 7
    assert not watch.are_unchanged()


@pytest.mark.parametrize("name", ALIASES)
@pytest.mark.parametrize("dense", [False, True], ids=["eager", "in a scope"])
def test_an_alias_from_before_or_after(name, dense):
    first, second = paddle.ones([COUNT]), paddle.ones([COUNT])
    alias = ALIASES[name](first)
    assert_notices(watching(first.get_tensor() if dense else first), first, alias)
    watch = watching(second.get_tensor() if dense else second)
    assert_notices(watch, second, ALIASES[name](second))


@pytest.mark.parametrize("name", ALIASES)
def test_an_alias_that_is_gone_before_the_next_call(name):
    watch = watching(weight := paddle.ones([COUNT]))
    ALIASES[name](weight)[-1] = 7
    assert not watch.are_unchanged()


@pytest.mark.parametrize(
    "borrow", [paddle.from_dlpack, lambda data: paddle.Tensor(data, HOST, False, True)]
)
def test_a_weight_that_borrows_an_arrays_memory(borrow):
    weight = borrow(data := np.ones(COUNT, "float32"))
    assert_notices(watching(weight), weight, data)


def test_only_weights_that_have_an_alias_are_read_in_full(monkeypatch):
    flat, plain, viewed = paddle.ones([COUNT]), paddle.ones([COUNT]), paddle.ones([COUNT])
    watch, usual = watching(flat, flat[:8], plain, viewed), weights._contents

    def read():
        assert watch.are_unchanged()
        found = []
        with monkeypatch.context() as patch:
            patch.setattr(weights, "_contents", lambda one: found.append(id(one)) or usual(one))
            assert watch.are_unchanged()
        return found

    plain.numpy(), np.array(plain.get_tensor()), plain.detach(), plain[1:]
    assert read() == []
    alias = np.from_dlpack(viewed)
    assert read() == [id(viewed)]
    del alias
    assert read() == []
