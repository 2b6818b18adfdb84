"""Looking up the rows of a table."""

from __future__ import annotations

from core import Context, Tensor

from .registry import family

NO_PADDING = -1


@family.converter("pd_op.embedding", ignores={"sparse": "it only decides the gradient's format"})
def embedding(ids: Tensor, table: Tensor, *, padding_idx: int, ctx: Context) -> Tensor:
    ids = ids if ids.dtype.itemsize >= 4 else ids.cast("int32")
    rows = ids.maximum(0).minimum(table.shape[0] - 1)
    valid = rows.equal(ids)
    message = "an id is outside the embedding table"
    if padding_idx == NO_PADDING:
        return table.gather(rows.checked(valid, message))
    if table.constant is not None and 0 <= padding_idx < len(table.constant):
        blanked = table.constant.copy()
        blanked[padding_idx] = 0
        return ctx.constant(blanked).gather(rows.checked(valid, message))
    padding = ids.equal(padding_idx)
    return padding.unsqueeze(-1).where(0, table.gather(rows.checked(valid | padding, message)))
