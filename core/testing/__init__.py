"""Tests for converters. One `Case` is proved at every level that the machine allows.

@pytest.mark.parametrize("case", [Case("pd_op.relu", F.relu, Input((1, 3), (2, 3), (5, 3)))])
def test_relu(case, prove):
    prove(case)
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .case import Case, Input
else:

    def __getattr__(name: str) -> Any:  # pytest loads this package in every run, so keep it light
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import case

        return getattr(case, name)


__all__ = ["Case", "Input"]
