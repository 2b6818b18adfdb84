"""Noticing the models that the drop-in cannot see, so that the summary can say why."""

from __future__ import annotations

import functools
import gc
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from paddle2trt.adapters.imports import when_imported
from paddle2trt.tiering import log, notes

EAGER = (
    "the application calls Layers eagerly, such as {}, and those calls run on Paddle. "
    "To move one to TensorRT, write `layer = paddle2trt.accelerate(layer)`."
)
PLUGIN = (
    "PaddleX's high-performance plugin is on, and the models that it gives to its own backends "
    "cannot reach engines. Turn it off: use_hpip=False in PaddleX, enable_hpi=False in PaddleOCR."
)
LATE = (
    "install() was called too late: {}, so those models stay on Paddle. Call install() before "
    "the application's other imports, or start it with `paddle2trt run`."
)
UNPATCHED = (
    "Paddle {} could not be patched, so its models stay on Paddle. "
    "`paddle2trt doctor` checks the installation."
)
PROGRAM = (
    "an Executor runs a program that was built, cloned or deserialized by the application, and "
    "those calls run on Paddle. For TensorRT, run one just as `load_inference_model` returns it."
)
# Each is imported when the application first gives paddle2trt a model of its own accord.
TAKE_LAYERS = ("paddle2trt.layers.eager", "paddle2trt.tiering.model")
DECORATOR = "paddle.incubate.jit.inference_decorator"  # it puts a predictor behind a Layer
# The Layers of these are not the application's own.
LOADED = ("paddle.jit.", "paddle2trt.", "paddle2trt_compiler.")
FACTORIES = ("create_predictor", "PredictorPool")
MAX_OBJECTS = 200_000  # that are searched for a predictor


def watch() -> None:
    when_imported("paddle", _watch_paddle)
    when_imported("ultra_infer", _note_plugin)
    for name in TAKE_LAYERS:
        when_imported(name, _withdraw_eager)


def _note_plugin(_: ModuleType) -> None:
    notes.add("plugin", PLUGIN)


def _withdraw_eager(_: ModuleType) -> None:
    notes.withdraw("eager")


def _watch_paddle(paddle: Any) -> None:
    if not hasattr(paddle, "inference"):  # another module of that name, or still being imported
        return
    if not _is_patched(paddle):
        notes.add("unpatched", UNPATCHED.format(paddle.__version__))
    kind = paddle.nn.Layer
    original = kind.__call__

    @functools.wraps(original)
    def until_the_first(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kind.__call__ is until_the_first:
            if any(name in sys.modules for name in TAKE_LAYERS):
                kind.__call__ = original
            elif paddle.in_dynamic_mode() and _is_eager(self):
                kind.__call__ = original
                notes.add("eager", EAGER.format(type(self).__name__))
        return original(self, *args, **kwargs)

    kind.__call__ = until_the_first


def _is_eager(layer: Any) -> bool:
    is_decorated = getattr(layer.forward, "__module__", None) == DECORATOR
    return not (is_decorated or type(layer).__module__.startswith(LOADED))


@functools.cache
def note_program() -> None:
    notes.add("program", PROGRAM)


def _is_patched(paddle: Any) -> bool:
    return str(paddle.inference.create_predictor.__module__).startswith("paddle2trt.")


def check_timing() -> None:
    """Warn of what has got hold of Paddle's own predictors. This comes before Paddle is patched."""
    paddle: Any = sys.modules.get("paddle")
    if not hasattr(paddle, "inference") or _is_patched(paddle):
        return
    causes = [f"{module} has imported {name} already" for module, name in _importers(paddle)]
    if any(type(one) is paddle.inference.Predictor for one in _within_reach()):
        causes.append("a predictor has been created already")
    if causes:
        notes.add("late", text := LATE.format(", and ".join(causes)))
        log.warn(text)


def _importers(paddle: Any) -> Iterator[tuple[str, str]]:
    natives = {id(getattr(paddle.inference, name)): name for name in FACTORIES}
    for title, module in sys.modules.copy().items():
        if type(module) is ModuleType and title.partition(".")[0] != "paddle":
            for found in natives.keys() & map(id, tuple(vars(module).values())):
                yield title, natives[found]


def _within_reach() -> Iterator[object]:
    """Yield the data that the callers' variables lead to. `gc` does not track a predictor."""
    queue: deque[object] = deque()
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame := frame and frame.f_back:
        queue += (*frame.f_locals.values(), *frame.f_globals.values())
    seen: dict[int, object] = {}
    while queue and len(seen) < MAX_OBJECTS:
        one = queue.popleft()
        if id(one) not in seen and not issubclass(type(one), ModuleType | FunctionType | type):
            seen[id(one)] = one
            yield one
            if not str(type(one).__module__).startswith("paddle2trt"):  # `jit` has predictors too
                queue += gc.get_referents(one)
