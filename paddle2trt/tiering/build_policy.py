"""When one model needs a build, what goes into it, and what follows its success or failure."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakSet

from paddle2trt.tiering import log
from paddle2trt.tiering.engine_set import EngineSet
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.engines import QUICK, TUNED
from paddle2trt.tiering.history import accepts
from paddle2trt.tiering.launch import LAUNCH
from paddle2trt.tiering.options import QUICK_LEVEL, tuned_level
from paddle2trt.tiering.pool import plugins
from paddle2trt.tiering.pool.messages import Built, Failure, Job, Retry
from paddle2trt.tiering.sampling import Sampler
from paddle2trt.tiering.shape_ranges import largest_seen, usual
from paddle2trt.tiering.stats import Stats
from paddle2trt_compiler.loader.model import LoadedModel
from paddle2trt_compiler.options import Options
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.gpu.libraries import REMEDIES

MAX_ATTEMPTS = 3  # at one build
MAX_QUICK_BUILDS = 12
MAX_RECALIBRATIONS = 5  # in one process, since Paddle's own result may be what is not finite
PIR_FLAGS = ["FLAGS_enable_pir_api", "FLAGS_enable_pir_in_executor"]  # either runs PIR programs
SETTLING_SECONDS = 10  # that a range must last before it is tuned


class BuildPolicy:
    def __init__(
        self, source: LoadedModel, options: Options, store: EngineStore, stats: Stats
    ) -> None:
        self._source, self._options, self._store, self._stats = source, options, store, stats
        self.sampler = Sampler(options, records_outputs=store.installation.is_foreign)
        self.engines = EngineSet(source.title, store, options, stats)
        self.users: WeakSet[object] = WeakSet()  # a model that has none is not tuned
        self.stopped: dict[str, str] = {}  # why a tier is built no more
        self._failures: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()  # the failures that less headroom may cure
        self._quick_builds = self._recalibrations = 0
        self.restart()

    def restart(self) -> None:
        """Forget the engines and calls, but not how builds have gone."""
        self.sampler.restart()
        self.engines.restart()
        self.waiters: list[None] = []  # one item for each thread that waits for the builds
        self._changed = time.monotonic()  # when an engine last took over
        self._uncovered = False  # whether some usual call has no engine
        self._stale = False  # whether `_uncovered` must be worked out again
        self._overflowed = False  # whether an engine's guards have refused a sample
        self._untuned = False

    def may_recalibrate(self) -> bool:
        return self._recalibrations < MAX_RECALIBRATIONS and QUICK not in self.stopped

    def note_sample(self, refused: bool) -> None:
        self._stale, self._overflowed = True, self._overflowed or refused

    def needs(self, tier: str) -> bool:
        return self.needs_quick() if tier == QUICK else self._needs_tuning()

    def has_builds_ahead(self) -> bool:
        return self.needs_quick() or self._needs_tuning()

    def needs_quick(self) -> bool:
        if QUICK in self.stopped:
            return False
        if self._stale:
            self._uncovered, self._stale = True, False
            calls = self.sampler.counts()
            if self.engines.known:
                model = self.engines.latest().pipeline.model
                shape_inputs = [port.name for port in model.inputs if port.values]
                calls = usual(calls, shape_inputs, largest_seen(model))
            self._uncovered = not all(map(self.engines.covers, calls))
        wanted = self._uncovered or self._overflowed
        return wanted and self.sampler.has_samples()

    def _needs_tuning(self) -> bool:
        in_use = bool(self.users) or bool(LAUNCH and LAUNCH.wait)
        if not (self._untuned and in_use):
            return False
        ports = self.engines.latest().ports
        fitting = any(accepts(ports, sample.signature) for sample in self.sampler.samples)
        return fitting and self.sampler.has_samples()

    def ready_to_tune(self) -> bool:
        settled = time.monotonic() - self._changed > SETTLING_SECONDS
        return (settled or bool(self.waiters)) and self._needs_tuning()

    def job(self, tier: str) -> Job | None:
        if not self.needs(tier):
            return None
        level = QUICK_LEVEL if tier == QUICK else tuned_level(self._options)
        return Job(
            self._source,
            replace(self._options, plugins=()),
            plugins.pack(self._options.plugins),
            level,
            self.sampler.counts(),
            self.sampler.samples,
            self.engines.latest().outline() if self.engines.known else None,
            max(self._refusals[tier], self._failures[tier] - 1),  # one crash may be chance
            self._store,
            self._overflowed and tier == QUICK,
            pir.paddle().__version__ if self.sampler.records_outputs else None,
            any(pir.paddle().get_flags(PIR_FLAGS).values()),
            is_hurried=tier == TUNED and not (self.waiters or self.engines.has_rank(level, False)),
        )

    def load_stored(self) -> bool:
        """Load the engines that have appeared in the cache, and say whether there were any."""
        with self._loading():
            before = self.engines.known
            self.engines.load_stored(self.sampler.samples)
            return self.engines.known != before

    def hold_trials(self, is_quiet: bool, at_once: bool = False) -> None:
        """Time the waiting engines that are due. Unless `at_once`, it waits for no other thread."""
        if not self.engines.lock.acquire(blocking=at_once):
            return
        try:
            with self._loading():
                for trial in self.engines.trials:
                    if (at_once or trial.is_due) and trial in self.engines.trials:
                        self.engines.hold(trial, self.sampler.samples, is_quiet)
        finally:
            self.engines.lock.release()

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        """Hold the engines' lock, and afterwards take account of any new engine."""
        with self.engines.lock:
            before, trials = self.engines.known, self.engines.trials
            yield
            if (self.engines.known, self.engines.trials) != (before, trials):
                newest = max(engine.recalibrations for engine in self.engines.known)
                if all(newest > engine.recalibrations for engine in before):
                    self._overflowed = False
                self._changed, self._stale = time.monotonic(), True
                self._plan_ahead()

    def _plan_ahead(self) -> None:
        """Decide whether a tuned build is due, and keep only the samples that builds will need."""
        engines, level = self.engines, tuned_level(self._options)
        below = bool(engines.known) and not engines.has_rank(level, True)
        self._untuned = below and TUNED not in self.stopped
        wanted = self._untuned or bool(engines.trials)
        self.sampler.prepare_for(wanted)
        if not (wanted or self._options.calibrates or self.needs_quick()):
            self.sampler.discard()

    def adopt(self, tier: str, built: Built) -> None:
        self.sampler.decline(built.declined)
        with self._loading():
            if built.recalibrated:
                self._overflowed, self._recalibrations = False, self._recalibrations + 1
            if built.model is not None:
                self._stats.add_build()
                self.engines.add(built.model, built.path, self.sampler.samples)
            elif built.notes:
                self._stats.update(reason=built.notes[0])
            self._stale = True
        self._failures[tier] = self._refusals[tier] = 0
        for note in built.notes:
            self._stats.warn(note)
        self._quick_builds += tier == QUICK
        if self._quick_builds >= MAX_QUICK_BUILDS:
            self.fail(QUICK, Failure(f"its ranges have not settled in {MAX_QUICK_BUILDS} builds"))

    def fail(self, tier: str, failure: Failure) -> None:
        self._failures[tier] += 1
        self._refusals[tier] += failure.retry == Retry.LESS_HEADROOM
        log.info(f"{self._source.title}: the {tier} build failed: {failure.reason}")
        if failure.retry != Retry.NOTHING and self._failures[tier] < MAX_ATTEMPTS:
            if failure.retry == Retry.OTHER_CALLS:
                self._report(f"it waits for other calls: {failure.reason}")
                self.sampler.discard()
                self._plan_ahead()
            return
        cause = self._explain(failure.reason)
        if tier == TUNED:
            reason = f"it stays untuned: {cause}"
        elif self.engines.loaded:
            reason = f"calls outside its ranges stay on Paddle: {cause}"
        else:
            reason = f"it stays on Paddle: {cause}"
        self._report(reason)
        self.stopped[tier] = reason
        self._plan_ahead()

    def abandon(self, cause: str) -> None:
        """Build no more, since working out what to build has failed."""
        reason = f"it gets no new engine: {cause}"
        self.stopped, self._untuned = dict.fromkeys((QUICK, TUNED), reason), False
        self._report(reason)

    def _explain(self, cause: str) -> str:
        """An application's limit is often meant for Paddle's subgraphs, which are far smaller."""
        limit = self._options.workspace_mb
        if limit and any(fix in cause for fix in REMEDIES.values() if "workspace" in fix):
            return (
                f"the workspace limit of {limit} MiB is probably too low for the whole model. "
                f"Raise it with --workspace-mb, which wins over the application's.\n{cause}"
            )
        return cause

    def _report(self, reason: str) -> None:
        self._stats.update(reason=reason)
        self._stats.warn(reason)
