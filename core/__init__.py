"""paddle2trt: compiles PaddlePaddle programs straight to TensorRT engines.

The names in `__all__`, and `core.testing`, are the stable interface. Submodules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import Error, Unsupported

if TYPE_CHECKING:
    from .api import compile, load, plan
    from .graph import Block, Op, Value
    from .hookspecs import Accept, Refuse, hookimpl
    from .network import Context, Dim, Net, Size, Tensor
    from .passes.rewrite import Rewriter
    from .registry.family import Family
    from .registry.versions import TensorRTVersion
    from .report import Report
    from .runtime.compiled import Compiled

__all__ = [
    "Accept",
    "Block",
    "Compiled",
    "Context",
    "Dim",
    "Error",
    "Family",
    "Net",
    "Op",
    "Refuse",
    "Report",
    "Rewriter",
    "Size",
    "Tensor",
    "TensorRTVersion",
    "Unsupported",
    "Value",
    "compile",
    "hookimpl",
    "load",
    "plan",
]

# Names load on first use, so that the command and the pytest plugin start at once.
_HOMES = {
    "api": ("compile", "load", "plan"),
    "graph": ("Block", "Op", "Value"),
    "hookspecs": ("Accept", "Refuse", "hookimpl"),
    "network": ("Context", "Dim", "Net", "Size", "Tensor"),
    "passes.rewrite": ("Rewriter",),
    "registry.family": ("Family",),
    "registry.versions": ("TensorRTVersion",),
    "report": ("Report",),
    "runtime.compiled": ("Compiled",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
