"""Looking up the rows of a table."""

from __future__ import annotations

from core import Context, Size, Tensor

from .registry import family

NO_PADDING = -1


def within(index: Tensor, length: Size, message: str, excused: Tensor | None = None) -> Tensor:
    """Return positions below `length`. Any other that is not `excused` fails the run."""
    inside = index.maximum(0).minimum(length - 1)
    valid = inside.equal(index)
    return inside.checked(valid if excused is None else valid | excused, message)


@family.converter("pd_op.embedding", ignores={"sparse": "it only decides the gradient's format"})
def embedding(ids: Tensor, table: Tensor, *, padding_idx: int, ctx: Context) -> Tensor:
    ids = ids if ids.dtype.itemsize >= 4 else ids.cast("int32")
    count, message = table.shape[0], "an id is outside the embedding table"
    if padding_idx == NO_PADDING:
        return table.gather(within(ids, count, message))
    if table.constant is not None and 0 <= padding_idx < len(table.constant):
        blanked = table.constant.copy()
        blanked[padding_idx] = 0
        return ctx.constant(blanked).gather(within(ids, count, message))
    padding = ids.equal(padding_idx)
    return padding.unsqueeze(-1).where(0, table.gather(within(ids, count, message, padding)))
