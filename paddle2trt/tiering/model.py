"""The model that `paddle2trt.jit` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from paddle2trt.tiering.dispatcher import Dispatcher
from paddle2trt.tiering.engine_store import EngineStore
from paddle2trt.tiering.launch import with_flags
from paddle2trt.tiering.options import jit_options
from paddle2trt.tiering.predictors import PaddleTier
from paddle2trt.tiering.stats import Stats
from paddle2trt.tiering.tracing_guard import TracingGuard
from paddle2trt_compiler.loader.load import LoadOptions, load_model
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution.feeds import name_feeds, read_feeds


class Jit:
    """A model that answers at once: on Paddle, until an engine that covers the call is ready."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        loading = LoadOptions.take(arguments)
        options = jit_options(with_flags(arguments))
        loaded = load_model(model, loading, as_files=True)
        self.paddle = PaddleTier(loaded)
        self.guard, source = TracingGuard(loaded, self.paddle), loaded.without_layers()
        self.inputs, self.required = self.paddle.inputs, self.paddle.required
        self.input_names = [one.name for one in self.inputs]
        self.output_names = list(self.paddle.output_names)
        ranged = (options.shapes, options.values, options.hot_shapes)
        for name in {name for option in ranged for name in option or ()} - set(self.input_names):
            raise Error(
                f'a range names "{name}", which is no input. The inputs are {self.input_names}.'
            )
        stats = Stats(source.title, options.precision)
        self.dispatcher = Dispatcher(source, options, EngineStore(source, options), stats)
        self.dispatcher.builds.users.add(self)

    @property
    def stats(self) -> dict[str, Any]:
        """Who has answered, the engines and their ranges, and why anything is on Paddle."""
        return self.dispatcher.stats.to_dict()

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Run on inputs given by position or by keyword."""
        return self.run(name_feeds(self.input_names, args, kwargs))

    def run(self, feeds: Mapping[str, Any] | None = None) -> list[Any]:
        """Return the outputs in fetch order, as NumPy arrays."""
        arrays = read_feeds({} if feeds is None else feeds, self.inputs, self.required)
        compared = self.guard.admit(arrays)
        if (outputs := self.dispatcher.on_engine(arrays)) is None:
            with self.dispatcher.on_paddle(arrays, lambda: outputs or ()):
                outputs = compared or self.paddle.run(arrays)
        return outputs

    def wait(self, timeout: float | None = None) -> bool:
        """Return once no build is pending, or False after `timeout` seconds."""
        return self.dispatcher.wait(timeout)
