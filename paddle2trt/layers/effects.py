"""Finding what a `forward` does besides computing, such as printing, which an engine would omit."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any

OUTPUT = "its forward prints, logs, or uses a file, a socket or a queue"
DRAWS = "its forward draws random numbers from Python or NumPy"
# The effect of calling something in each of these modules, or each of these functions.
EFFECTS = dict.fromkeys(("_io", "io", "_socket", "_queue", "queue", "subprocess"), OUTPUT)
EFFECTS |= dict.fromkeys(("builtins.print", "builtins.input", "posix.write"), OUTPUT)
EFFECTS |= dict.fromkeys(("multiprocessing.queues", "multiprocessing.connection"), OUTPUT)
EFFECTS |= {"random": DRAWS}
ONCE_ONLY = frozenset({"warnings", "_py_warnings", "importlib"})
GO_BETWEENS = frozenset({"numpy", *sys.stdlib_module_names})
WATCHED_CALLS, MAX_KEYS = 3, 64


class Effects:
    """Watching slows Python down, so for each kind of call the last finding soon stands."""

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[int, str | None]] = {}  # with the calls watched so far

    def run(
        self, call: Callable[[], Any], key: Hashable, generators: Sequence[Any], afresh: bool
    ) -> tuple[Any, str | None]:
        """Return the call's results and its effect. `generators` are NumPy's that it may use."""
        count, effect = self._found.get(key, (0, None))
        if count >= WATCHED_CALLS and not afresh:
            return call(), effect
        before = pickle.dumps(generators)
        results, effect = _Watch().run(call)
        effect = effect or (DRAWS if pickle.dumps(generators) != before else None)
        if len(self._found) >= MAX_KEYS:
            self._found.clear()
        self._found[key] = count + 1, effect
        return results, effect


class _Watch:
    """A profile function. It gives way to the application's own, which could not be put back."""

    effect: str | None = None

    def run(self, call: Callable[[], Any]) -> tuple[Any, str | None]:
        outer = sys.getprofile()
        if not isinstance(outer, _Watch | None):
            return call(), None
        self._base = sys._getframe()  # noqa: SLF001
        sys.setprofile(self)
        try:
            return call(), self.effect
        finally:
            sys.setprofile(outer)
            del self._base
            if outer:
                outer.effect = outer.effect or self.effect

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            effect = EFFECTS.get(_module_of(frame))
        elif event == "c_call":
            effect = _effect_of_builtin(function)
        else:
            return
        if effect and not self.effect and self._is_for_the_layer(frame):
            self.effect = effect

    def _is_for_the_layer(self, top: FrameType) -> bool:
        """Imports, warnings, and what Paddle does for its own ends do not count."""
        packages = []
        for frame, _ in walk_stack(top):
            if frame is self._base:
                break
            packages.append(_module_of(frame).partition(".")[0])
        caller = next((name for name in packages if name not in GO_BETWEENS), "paddle")
        is_framework = caller == "paddle" or caller.startswith("paddle2trt")
        return not is_framework and ONCE_ONLY.isdisjoint(packages)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _effect_of_builtin(function: Any) -> str | None:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, ModuleType):
        return EFFECTS.get(owner.__name__) or EFFECTS.get(f"{owner.__name__}.{function.__name__}")
    return next(filter(None, (EFFECTS.get(kind.__module__) for kind in type(owner).__mro__)), None)
