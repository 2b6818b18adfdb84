"""Starts paddle2trt in each Python process under `paddle2trt run`, which puts it on PYTHONPATH.

That may be any Python 3, of any environment. So this file needs only the standard library.

The first Python of an environment starts paddle2trt at once, and records which packages it has
something to do for. Each later one imports nothing until the application imports one of those.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
VARIABLE = "PADDLE2TRT_RUN"
SETTINGS = os.environ.get(VARIABLE, "")
# Importing json would add half to a start. If the folder's name has escapes, no start is deferred.
FOLDER = SETTINGS.rpartition('"folder": "')[2].partition('"')[0]
TRIGGERS = f"{FOLDER}/triggers"  # a line for each environment
ENVIRONMENT = ascii((sys.executable, sys.path))


class Bystander:
    """Finds no module. It leaves a note for the summary if Paddle is imported without us."""

    def __init__(self, cause: str) -> None:
        self.cause = cause

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "paddle" and find_after(self, name):
            import contextlib
            import json

            with contextlib.suppress(ValueError, OSError):
                folder = json.loads(SETTINGS)["folder"]
                with open(f"{folder}/{os.getpid()}.note", "wb") as file:
                    file.write(self.note().encode(errors="backslashreplace"))

    def note(self) -> str:
        return (
            f"the models of {sys.executable} stay on Paddle, since {self.cause}. Install this "
            "version of paddle2trt in that environment, which needs Python 3.10 or later."
        )


class DeferredStart:
    """Gives each of the named packages a loader that starts paddle2trt."""

    def __init__(self, names: "list[str]") -> None:
        self.names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        spec = find_after(self, name) if name in self.names else None
        if spec is not None and spec.loader is not None:
            spec.loader = StartingLoader(spec.loader, self)
        return spec

    def start(self) -> None:
        import contextlib

        with contextlib.suppress(Exception):  # which `start` reports
            __import__("paddle2trt")  # waits for another thread that is starting it
        if self.names:
            os.environ.setdefault(VARIABLE, SETTINGS)
            start()
            self.names = []


class StartingLoader:
    """A finder must not import, since it holds a lock that the imports of all threads need."""

    def __init__(self, loader: "Any", deferred: DeferredStart) -> None:
        self._loader, self._deferred = loader, deferred

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def create_module(self, spec: "Any") -> "Any":
        if spec.name != "paddle2trt":
            import importlib.util

            self._deferred.start()
            # It is found again, by the finders that the start has added.
            again = importlib.util.find_spec(spec.name)
            self._loader = again.loader if again else self._loader
        return self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._deferred.start()


def find_after(finder: "Any", name: str) -> "Any":
    """Return the spec of a top-level module, from the finders that follow `finder`."""
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (one.find_spec(name, None) for one in later if hasattr(one, "find_spec"))
    return next(filter(None, specs), None)


def start() -> "list[str]":
    """Return the packages that a start could have waited for."""
    import importlib.util

    if not importlib.util.find_spec("paddle2trt"):
        sys.meta_path.insert(0, Bystander("it does not have paddle2trt"))
        return []
    try:
        from paddle2trt.dropin import startup

        startup.start()
        return startup.triggers()
    except Exception as error:
        sys.meta_path.insert(0, Bystander(f"its paddle2trt fails to start ({error!r})"))
        return []


def recorded_triggers() -> "list[str]":
    try:
        with open(TRIGGERS, "rb") as file:
            lines = [line.decode().partition("\t") for line in file if line.endswith(b"\n")]
    except OSError:
        return []
    return next((names.split() for where, _, names in lines if where == ENVIRONMENT), [])


def record_triggers(names: "list[str]") -> None:
    import contextlib

    with contextlib.suppress(OSError), open(TRIGGERS, "ab") as file:
        file.write(f"{ENVIRONMENT}\t{' '.join(names)}\n".encode())


triggers = recorded_triggers() if FOLDER else []
if triggers:
    sys.meta_path.insert(0, DeferredStart(triggers))
else:
    triggers = start()
    if triggers:
        record_triggers(triggers)

# This module has hidden any other of its name.
ours = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if error.name != __name__:
        raise
    sys.modules[__name__] = ours
