"""The engines that one model has loaded, from its builds and from the cache."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paddle2trt.tiering import log
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.engines import LoadedEngine
from paddle2trt.tiering.history import Sample, Signature, accepts
from paddle2trt.tiering.stats import Stats
from paddle2trt.tiering.trials import PaddleTimes, Trial
from paddle2trt_compiler.options import Options
from paddle2trt_runtime import threads
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.format import artifact
from paddle2trt_runtime.format.model import Model
from paddle2trt_runtime.gpu import cuda

_inherited: list[LoadedEngine] = []  # never freed, since that would call into the parent's CUDA


class EngineSet:
    """Of the `known` engines, the `loaded` ones answer. The others are too slow, or in `trials`.

    These are replaced and never changed, so calls read them without `lock`, which loads hold.
    """

    def __init__(self, title: str, store: EngineStore, options: Options, stats: Stats) -> None:
        self._title, self._store, self._stats = title, store, stats
        self._gpu, self._tf32 = options.gpu, options.tf32
        self.known: tuple[LoadedEngine, ...] = ()
        self.paddle_times = PaddleTimes()
        self.restart()

    def restart(self) -> None:
        """Give up the engines after a fork. A thread of the parent may have been using any."""
        _inherited.extend(self.known)
        self.known, self.lock = (), threads.RLock()
        self.loaded: tuple[LoadedEngine, ...] = ()  # the best first
        self.trials: tuple[Trial, ...] = ()
        self._losses: dict[LoadedEngine, str] = {}
        self._seen: set[Path | None] = set()

    def covers(self, signature: Signature) -> bool:
        return any(accepts(engine.ports, signature) for engine in self.known)

    def answers(self, signature: Signature) -> bool:
        return any(accepts(engine.ports, signature) for engine in self.loaded)

    def latest(self) -> LoadedEngine:
        """Return the engine of the last range that was learned. A new range grows out of it."""
        return min(self.known, key=lambda engine: (engine.level, -engine.built))

    def has_rank(self, level: int, has_all_profiles: bool) -> bool:
        """Say whether the last range that was learned has an engine that is at least so good."""
        rank = level, has_all_profiles
        return any(one.rank >= rank and one.supersedes(self.latest()) for one in self.known)

    def load_stored(self, samples: Sequence[Sample]) -> None:
        """Load the engines that have appeared in the cache."""
        for path in set(self._store.paths()) - self._seen:
            self._seen.add(path)
            try:
                self._load_file(path, samples)
            except Exception as error:
                log.info(f"{self._title}: {log.explain(error)}")

    def _load_file(self, path: Path, samples: Sequence[Sample]) -> None:
        try:
            model = artifact.read(path)
        except Error:
            _delete(path)
            raise
        gpu = model.built_with["gpu"]
        if gpu is None or gpu == cuda.get_gpu(self._gpu).name:
            self.add(model, path, samples)
            with contextlib.suppress(OSError):
                os.utime(path)

    def add(self, model: Model, path: Path | None, samples: Sequence[Sample]) -> None:
        """Warm an engine up on a sample, and give it its first trial."""
        self._seen.add(path)
        engine = LoadedEngine(model, path, self._gpu)
        twins = (other for other in self.known if engine.supersedes(other))
        if any(other.supersedes(engine) for other in (*self.loaded, *twins)):
            return
        fitting = [sample for sample in samples if accepts(engine.ports, sample.signature)]
        if fitting and model.device == "cuda":  # the first run loads kernels and makes buffers
            with contextlib.suppress(Error, RuntimeError):  # at exit, its copies get no threads
                engine.pipeline.run(max(fitting, key=lambda sample: sample.nbytes).feeds)
        trial = Trial(engine, self._store.was_slower(path))
        self.known, self.trials = (*self.known, engine), (*self.trials, trial)
        self.hold(trial, samples, is_quiet=False)

    def hold(self, trial: Trial, samples: Sequence[Sample], is_quiet: bool) -> None:
        """Let an engine take over from those that it supersedes, if it wins its trial."""
        engine = trial.engine
        wins = trial.wins(samples, self.loaded, self.paddle_times, is_quiet)
        engine.path = self._store.mark(engine.path, slower=not wins)
        self._seen.add(engine.path)
        if wins:
            self._admit(engine)
        elif trial.loss and trial.loss != self._losses.get(engine):
            self._losses[engine] = trial.loss
            log.info(f"{self._title}: {trial.loss}")
        if trial.is_lost:
            self.trials = tuple(other for other in self.trials if other is not trial)
            engine.pipeline.close()
        self._update_stats()

    def _admit(self, engine: LoadedEngine) -> None:
        replaced = [one for one in self.known if one is not engine and engine.supersedes(one)]
        kept = [engine, *(other for other in self.loaded if other not in replaced)]
        self.loaded = tuple(sorted(kept, key=lambda one: (one.rank, one.built), reverse=True))
        self.known = tuple(other for other in self.known if other not in replaced)
        waiting = set(self.known) - set(self.loaded)
        self.trials = tuple(trial for trial in self.trials if trial.engine in waiting)
        self._losses = {other: loss for other, loss in self._losses.items() if other in waiting}
        log.announce(f"{self._title}: a {engine.describe()['tier']} engine takes over")
        log.info(f"{self._title}: an engine takes over: {engine.describe()}")
        for other in replaced if engine.path else ():
            _delete(other.path)

    def loss(self) -> str | None:
        """Say why the best of the engines that do not answer is not used."""
        losses = self._losses.copy()
        return losses[max(losses, key=lambda one: (one.rank, one.built))] if losses else None

    def _describe(self, engine: LoadedEngine) -> dict[str, Any]:
        facts, gpu = engine.describe(), engine.pipeline.gpu
        has_tf32 = gpu is not None and not cuda.is_before_ampere(gpu)
        return facts | {"tf32": (self._tf32 or facts["precision"] == "tf32") if has_tf32 else None}

    def _update_stats(self) -> None:
        described = list(map(self._describe, self.loaded))
        best = {
            name: one[name] for one in described[:1] for name in ("tier", "precision", "ranges")
        }
        left = "; ".join(described[0]["left_to_paddle"] if described else ())
        reason = self.loss() or (f"some of its ops stay on Paddle: {left}" if left else None)
        self._stats.update(**best, engines=described, reason=reason)


def _delete(path: Path | None) -> None:
    if path is not None:
        with contextlib.suppress(OSError):
            path.unlink()
