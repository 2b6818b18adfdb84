"""Where a change in rounding would change the answer, so that ops must stay as they are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from core import Op, Refuse, Rewriter, Value

Rewrite = Callable[[Op, Rewriter], Value | Refuse | None]
DECIDES = Refuse("it would change the rounding of a result that a floor or a comparison reads")

# These jump from one result to another. So does any op that makes integers or bools of floats.
JUMPS = (
    "ceil copysign floor floor_divide hardshrink heaviside remainder round sign thresholded_relu "
    "trunc unique unique_consecutive"
)
# These are steep next to zero, from which an epsilon keeps their operand away.
POLES = "divide elementwise_pow log log2 log10 pow reciprocal rsqrt sqrt"
# TensorRT rounds these in its own way in any case, or they read no element.
BLURS = (
    "conv2d conv3d depthwise_conv2d conv2d_transpose conv3d_transpose depthwise_conv2d_transpose "
    "convolution transposed_convolution deformable_conv fused_conv2d_add_act matmul bmm einsum rnn "
    "layer_norm group_norm instance_norm p_norm mean softmax log_softmax logsumexp "
    "exp log erf sin cos tanh sigmoid silu swish gelu mish softplus "
    "linear_interp bilinear_interp bicubic_interp trilinear_interp grid_sample roi_align "
    "yolo_box generate_proposals multiclass_nms3 matrix_nms "
    "shape shape64 numel full_like full_batch_size_like prior_box anchor_generator"
)


def is_among(op: Op, names: str) -> bool:
    """Say whether `op`, or the op whose in-place twin it is, has one of the bare `names`."""
    return op.name.partition(".")[2].removesuffix("_") in names.split()


def used(graph: Rewriter, results: Sequence[Any]) -> list[Value]:
    nested = (item if isinstance(item, tuple) else (item,) for item in results)
    return [value for values in nested for value in values if value and graph.uses(value)]


def _is_discrete(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "biu"


def _readers(graph: Rewriter, op: Op) -> Iterator[Op]:
    """Yield the ops that read the floats that `op` returns, or hands to its blocks."""
    args = (arg for block in op.blocks for arg in block.args)
    for value in used(graph, [*op.results, *args]):
        if not _is_discrete(value):
            yield from graph.readers(value)


class Search:
    """Looks for a kind of op among those that see a result digit for digit, or what comes of it.

    A residual stream reaches the whole rest of its model, so the verdict on each op is kept.
    """

    def __init__(
        self,
        is_sought: Callable[[Rewriter, Op], bool],
        ends_search: Callable[[Op], bool] = lambda op: is_among(op, BLURS),
    ) -> None:
        self.is_sought, self.ends_search = is_sought, ends_search
        self.leads_there: WeakKeyDictionary[Op, bool] = WeakKeyDictionary()

    def finds(self, graph: Rewriter, op: Op) -> bool:
        came_from: dict[Op, Op] = {}
        pending = [op]
        while pending:
            last = pending.pop()
            for reader in _readers(graph, last):
                known = self.leads_there.get(reader)
                if reader in came_from or known is False:
                    continue
                if known or self.is_sought(graph, reader):
                    while last is not op:
                        self.leads_there[last] = True
                        last = came_from[last]
                    return True
                came_from[reader] = last
                pending += [] if self.ends_search(reader) else [reader]
        self.leads_there.update(dict.fromkeys(came_from, False))
        return False


def _jumps(graph: Rewriter, op: Op) -> bool:
    if op.blocks or is_among(op, BLURS):
        return False
    discrete = any(map(_is_discrete, used(graph, op.results)))
    return discrete or is_among(op, JUMPS) or "quant" in op.name


_JUMPS = Search(_jumps)
_POLES = Search(lambda _, op: is_among(op, POLES))


def decides(graph: Rewriter, op: Op) -> bool:
    """Say whether the last digit of a result of `op` can move a later result by a whole step."""
    return _JUMPS.finds(graph, op)


def feeds_a_pole(graph: Rewriter, op: Op) -> bool:
    return _POLES.finds(graph, op)


def changes_rounding(rewrite: Rewrite) -> Rewrite:
    """Keep a rewrite away from the results that decide something."""

    @wraps(rewrite)
    def guarded(op: Op, graph: Rewriter) -> Value | Refuse | None:
        return DECIDES if decides(graph, op) else rewrite(op, graph)

    return guarded
