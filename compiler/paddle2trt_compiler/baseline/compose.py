"""A loaded model as Paddle runs it: each of its parts, one after the other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from paddle2trt_compiler.baseline.legacy_program import LegacyProgram
from paddle2trt_compiler.baseline.models import BaselineModel
from paddle2trt_compiler.baseline.perturbation import Perturbation
from paddle2trt_compiler.baseline.pir_program import StaticProgram
from paddle2trt_compiler.baseline.synthetic import MAX, MIN, OPT, sample_feeds
from paddle2trt_compiler.baseline.tf32 import Float32Layer
from paddle2trt_compiler.loader.connections import AFTER, Connection, Endpoint, after_fails
from paddle2trt_compiler.loader.model import LoadedModel, Part, ProgramPart, SavedPart
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.fallback.executor import PaddleError
from paddle2trt_runtime.format.tensor_specs import TensorSpec


def baseline_of(model: LoadedModel, programs: Sequence[BaselineModel] = ()) -> BaselineModel:
    """Return the model with its Layers in eager mode. `programs` may run the traced parts."""
    runners = [
        Float32Layer(part.layer, program) if isinstance(part, SavedPart) and part.layer else program
        for part, program in zip(model.parts, programs or map(program_of, model.parts), strict=True)
    ]
    return chained(runners, model.connections)


def program_of(part: Part) -> BaselineModel:
    if isinstance(part, ProgramPart):
        copy = part.copy
        return StaticProgram(lambda: copy)
    return LegacyProgram(part.files) if part.files.is_legacy else StaticProgram.saved(part.files)


def chained(parts: Sequence[BaselineModel], connections: Sequence[Connection]) -> BaselineModel:
    model = parts[0]
    for connection, part in zip(connections, parts[1:], strict=True):
        model = Chain(model, connection, part)
    return model


@dataclass(frozen=True, eq=False)
class Chain(BaselineModel):
    first: BaselineModel
    connection: Connection
    second: BaselineModel

    def run(
        self, feeds: Mapping[str, Array], perturbation: Perturbation | None = None
    ) -> list[Array]:
        results = self.connection.ordered(self.first.run(feeds, perturbation))
        names = [end.name for end in self.connection.inputs]
        return self.second.run(dict(zip(names, results, strict=True)), perturbation)

    def bounded(self) -> BaselineModel:
        return replace(self, first=self.first.bounded(), second=self.second.bounded())

    def as_traced(self) -> BaselineModel | None:
        first, second = self.first.as_traced(), self.second.as_traced()
        if first is None and second is None:
            return None
        return replace(self, first=first or self.first, second=second or self.second)

    def check_connections(self, ports: Sequence[TensorSpec]) -> None:
        self.first.check_connections(ports)
        if any(port.shapes is None for port in ports):
            return
        if self.connection.needs_run:
            for where, results in self._results(ports):
                self.connection.check(_ends(results), where)
        if self.connection.consumer == AFTER:
            self._check_after(ports)

    def _check_after(self, ports: Sequence[TensorSpec]) -> None:
        """Tracing accepts many mismatches where a size is dynamic. Every run then fails."""
        failure, names = None, [end.name for end in self.connection.inputs]
        for where, results in self._results(ports):
            if not all(data.size for data in results):  # such as no boxes in noise
                return
            try:
                self.second.bounded().run(dict(zip(names, results, strict=True)))
            except PaddleError as error:
                failure = failure or after_fails(_ends(results), where, error)
            else:
                return
        if failure:
            raise failure

    def _results(self, ports: Sequence[TensorSpec]) -> Iterator[tuple[str, list[Array]]]:
        """Yield what reaches the connection at min, opt and max. Planning reports a bad range."""
        for point in (MIN, OPT, MAX):
            feeds = sample_feeds(ports, {}, point)
            try:
                results = self.first.bounded().run(feeds)
            except PaddleError:
                continue
            shapes = ", ".join(f"{name}={data.shape}" for name, data in feeds.items())
            yield f" at {shapes}", self.connection.ordered(results)


def _ends(results: Sequence[Array]) -> list[Endpoint]:
    return [Endpoint("", data.dtype, data.shape) for data in results]
