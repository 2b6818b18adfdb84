"""Tensor arrays whose length is known at build time. They never reach TensorRT."""

from dataclasses import dataclass

from core import Context, Tensor, Unsupported

from .registry import family


@dataclass(frozen=True)
class TensorArray:
    items: tuple[Tensor, ...] = ()

    def at(self, index: int) -> Tensor:
        if not -len(self.items) <= index < len(self.items):
            raise Unsupported(f"index {index} is outside a tensor array of {len(self.items)}")
        return self.items[index]


@family.converter("pd_op.create_array", ignores={"dtype": "each item has its own"})
def create_array() -> TensorArray:
    return TensorArray()


@family.converter("pd_op.array_write_")
def array_write(array: TensorArray, x: Tensor, index: Tensor) -> TensorArray:
    if index.constant is None:
        raise Unsupported("it writes to a tensor array at an index that is computed at run time")
    if not 0 <= (at := index.item()) <= len(array.items):
        raise Unsupported(f"writing item {at} leaves a gap in a tensor array of {len(array.items)}")
    return TensorArray((*array.items[:at], x, *array.items[at + 1 :]))


@family.converter("pd_op.array_length")
def array_length(array: TensorArray, *, ctx: Context) -> Tensor:
    return ctx.constant([len(array.items)], "int64")


@family.converter("pd_op.array_read", "pd_op.slice_array_dense")
def array_read(array: TensorArray, index: Tensor, *, ctx: Context) -> Tensor:
    if index.constant is not None:
        return array.at(index.item())
    if len({item.shape for item in array.items}) != 1:
        raise Unsupported("an index computed at run time chooses among items of different shapes")
    count, at = len(array.items), index.cast("int32").reshape()
    item = ctx.stack(array.items).gather(at % count)
    return item.checked((at >= -count) & (at < count), "an index is outside a tensor array")


@family.converter("pd_op.array_to_tensor")
def array_to_tensor(
    array: TensorArray, *, axis: int, use_stack: bool, ctx: Context
) -> tuple[Tensor, Tensor | None]:
    rank = array.at(0).ndim
    joined = (ctx.stack if use_stack else ctx.concat)(array.items, axis)
    if not -rank <= axis < rank:
        return joined, None
    return joined, ctx.constant([item.shape[axis] for item in array.items], "int32")
