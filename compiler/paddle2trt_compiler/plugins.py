"""What the compiler needs of op plugins. It is handed a registry, and knows nothing of pluggy."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from paddle2trt_compiler.ir.graph import Op, label
from paddle2trt_compiler.tensor.version import TensorRTVersion
from paddle2trt_runtime.errors import Error, Unsupported
from paddle2trt_runtime.logs import keep_quiet

log = logging.getLogger(__name__)
keep_quiet("paddle2trt_compiler")

BUILT_IN = -1  # the priority of every built-in converter; a higher one overrides it
NEAREST = "int8.nearest"  # the op that rounds an operand of an INT8 layer to multiples of `step`
Int8Layer = Mapping[tuple[Op, int], int | None]


@dataclass(frozen=True)
class Accept:
    """The plugin converts the op. The highest priority wins, and a tie is an error.

    With `dry_run`, planning also calls `convert`, on tensors that have no network behind them. The
    converter may then still refuse, by raising `Unsupported`.
    """

    priority: int = 0
    dry_run: bool = False


@dataclass(frozen=True)
class Refuse:
    """The plugin knows the op, and cannot convert or rewrite this one. The user reads `reason`."""

    reason: str


class Plugin(Protocol):
    """An op plugin. `code` is a digest of its files, or None if it is not installed."""

    name: str
    version: str | None
    code: str | None
    hooks: Any  # with a method for each hook

    @property
    def patterns(self) -> list[str]: ...

    def implements(self, hook: str) -> bool: ...


class Registry(Protocol):
    """The plugins of one compilation. `errors` says why each of the others did not load."""

    @property
    def plugins(self) -> Sequence[Plugin]: ...

    @property
    def errors(self) -> Mapping[str, str]: ...

    def ask(
        self, op: Op, target: TensorRTVersion
    ) -> tuple[Sequence[tuple[Accept, Plugin]], list[str]]:
        """Return the plugins that accept `op`, best first, and the others' reasons."""


AnyPlugin = TypeVar("AnyPlugin", bound=Plugin)


class PluginWarning(UserWarning):
    """A plugin has a bug, and the compiler goes on without its help. It fails a plugin's tests."""


class PluginError(Error):
    """A plugin misbehaved. The message already names the plugin and the op."""

    def __init__(self, message: str, op: Op | None = None) -> None:
        super().__init__(message)
        self.op = op  # if its converter crashed

    def as_refusal(self, fallback: bool) -> str:
        """Return the reason for passing the op on, with a warning, if Paddle may take it."""
        if not fallback:
            raise self
        message = f"{self}\nThe op goes to the next plugin, or to Paddle."
        warnings.warn(message, PluginWarning, stacklevel=2)
        return str(self).splitlines()[0]


@contextmanager
def blame(plugin: Plugin, hook: str, op: Op) -> Iterator[None]:
    """Report whatever a hook raises, refusals aside, with its plugin and op."""
    try:
        yield
    except (Unsupported, PluginError, PluginWarning):
        raise
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        raise PluginError(
            f'plugin "{plugin.name}" failed in {hook} on {label(op)}: {kind}{error}\n'
            f"Report it to the plugin's authors. Until then, block=[{plugin.name!r}] or "
            f"disable_ops=[{op.name!r}] avoids it.",
            op if hook == "convert" else None,
        ) from error


def ask(
    plugins: Iterable[AnyPlugin], op: Op, target: TensorRTVersion
) -> tuple[list[tuple[Accept, AnyPlugin]], list[str]]:
    """Return the plugins that accept `op`, best first, and the others' reasons."""
    accepts, reasons = [], []
    for plugin in plugins:
        with blame(plugin, "can_convert", op):
            try:
                answer = plugin.hooks.can_convert(op_name=op.name, trt_version=target, op=op)
            except Unsupported as refusal:
                answer = Refuse(str(refusal))
            if isinstance(answer, Accept):
                accepts.append((answer, plugin))
            elif isinstance(answer, Refuse):
                reasons.append(f"{plugin.name}: {answer.reason}")
            elif answer is not None:
                raise Error(f"it returned {answer!r}, not Accept, Refuse or None")
    return sorted(accepts, key=lambda pair: -pair[0].priority), reasons


def try_rewrite(plugin: str, name: str, op: Op, rewrite: Callable[[], Any]) -> Any:
    """Return the values that `rewrite` gives for `op`, or None if it declines or crashes.

    A crash is a warning and no error, since the op is still right without its rewrite.
    """
    try:
        answer = rewrite()
    except Unsupported as refusal:
        answer = Refuse(str(refusal))
    except (Error, PluginWarning):
        raise
    except Exception as error:
        log.debug("%s: %s.%s crashed", label(op), plugin, name, exc_info=True)
        warnings.warn(
            f'plugin "{plugin}" failed in {name} on {label(op)}: {type(error).__name__}: {error}\n'
            "Report it to the plugin's authors. The op is compiled without this rewrite.",
            PluginWarning,
            stacklevel=2,
        )
        return None
    if isinstance(answer, Refuse):
        log.info("%s: %s.%s does not apply: %s", label(op), plugin, name, answer.reason)
        return None
    return answer
