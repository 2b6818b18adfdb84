"""What Paddle's `to_static` needs, for the time of one trace, to mean what eager mode means."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from paddle2trt_compiler.loader import closures, writes
from paddle2trt_compiler.loader.functions import is_layer
from paddle2trt_compiler.loader.static_mode import replaced
from paddle2trt_runtime.fallback import pir

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
OPERATORS = (
    f"{ARITHMETIC} r{ARITHMETIC.replace(' ', ' r')} eq ne lt le gt ge neg abs invert getitem"
)
METHODS = (*(f"__{name}__" for name in OPERATORS.split()), "astype", "clone", "detach")


def _module(name: str) -> Any:
    return importlib.import_module(f"paddle.{name}")


class Amendments:
    """`meet` is called with each Layer that runs. `roles` say, by id, what some copies stand for.

    With `inner_functions`, lambdas and inner functions are converted like the others.
    """

    def __init__(self, meet: Callable[[Any], None], inner_functions: bool) -> None:
        self.roles: dict[int, str] = {}
        self.seeds = False  # whether the code has called `paddle.seed`
        self._meet, self._inner_functions = meet, inner_functions
        self._paddle, self._calls = pir.paddle(), _module("jit.dy2static.convert_call_func")
        try:
            self._records = _module("jit.dy2static.parameter_recorder")
        except ModuleNotFoundError:  # before Paddle 3.3
            self._records = _module("jit.pir_dy2static.parameter_recorder")
        self._converted, self._thread = functools.cache(closures.converted), threading.get_ident()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """It is for the body of `mode_kept_to_thread`, which admits one thread at a time."""
        paddle, translator = self._paddle, _module("jit.dy2static.program_translator")
        in_place, creation = _module("utils.inplace_utils"), _module("tensor.creation")
        block, loop = pir.native().pir.Block, pir.native().pir.WhileOp
        recorder, generator = self._records._global_parameter_recorder, pir.native().Generator

        def contiguous(value: Any) -> Any:
            return self._marked(value, writes.CONTIGUOUS)

        with contextlib.ExitStack() as stack:
            for owner, name, value in (
                # A converted function has a copy of its globals, and a failed trace leaves records.
                (translator._FUNCTION_CACHE, "_converted_static_func_caches", {}),
                (translator._FUNCTION_CACHE, "_code_to_ast_caches", {}),
                (recorder, "params_dict", {}),
                (recorder, "tensor2value", {}),
                (recorder, "get", _at_top_level(recorder.get)),
                (self._records._global_inplace_map, "params_dict", {}),
                (paddle.jit.dy2static, "Call", self._callable),
                (translator, "ast_to_func", _keeping_defaults(translator.ast_to_func)),
                (block, "args", _copied(vars(block)["args"])),
                (loop, "optimize_update", _sound(vars(loop)["optimize_update"])),
                # These refuse harmless writes, and miss others. `writes.py` takes their place.
                (translator, "check_view_api_used_by_inplace", lambda _: None),
                (in_place, "check_view_value", lambda _: False),
                (in_place, "eval", self._in_place),
                # These return their operand, where eager mode may copy it.
                (paddle.pir.Value, "contiguous", contiguous),
                (creation, "_to_tensor_static", self._copying(creation._to_tensor_static)),
                (generator, "manual_seed", self._unseeding(generator.manual_seed)),
                *self._for_unconverted_code(),
            ):
                stack.enter_context(replaced(owner, name, value))
            yield

    def _for_unconverted_code(self) -> Iterator[tuple[Any, str, Any]]:
        """Such code, as in a property, meets eager tensors, whose operators crash while tracing."""
        tensor, value, layer = (
            pir.native().eager.Tensor,
            self._paddle.pir.Value,
            self._paddle.nn.Layer,
        )

        def traced(name: str, usual: Any) -> Callable[..., Any]:
            def method(*args: Any, **kwargs: Any) -> Any:
                if not self._is_tracing():
                    return usual(*args, **kwargs)
                return on_values[name](*map(self._captured, args), **kwargs)

            return method

        def call(called: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_tracing():
                self._meet(called)
            return usual_call(called, *args, **kwargs)

        on_values = {name: getattr(value, name) for name in METHODS if hasattr(value, name)}
        usual_call = layer.__call__
        yield layer, "__call__", call
        for kind, name in itertools.product((tensor, value), on_values):
            if hasattr(kind, name):
                yield kind, name, traced(name, getattr(kind, name))

    def _unseeding(self, seed: Any) -> Callable[..., Any]:
        """A `paddle.seed` in the traced code must not restart the application's random stream."""

        def manual_seed(generator: Any, number: int) -> Any:
            if not self._is_tracing():
                return seed(generator, number)
            self.seeds = True
            return generator

        return manual_seed

    def _is_tracing(self) -> bool:
        return threading.get_ident() == self._thread and not self._paddle.in_dynamic_mode()

    def _callable(self, function: Any) -> Any:
        """Return what to call in place of `function`."""
        if isinstance(function, functools.partial):
            inner = self._callable(function.func)
            return functools.partial(inner, *function.args, **function.keywords)
        if is_layer(owner := getattr(function, "__self__", function)):
            self._meet(owner)
        usual = self._calls.convert_call(function)
        left = usual is function and self._inner_functions and self._is_the_users(function)
        return (left and self._converted(function)) or usual

    def _is_the_users(self, function: Any) -> bool:
        return (
            isinstance(function, FunctionType)
            and "_jst" not in function.__globals__  # as in code that has been converted
            and not (hasattr(function, "__wrapped__") or inspect.isgeneratorfunction(function))
            and not self._is_marked_not_to_static(function)
            and not self._calls.is_unsupported(function)
        )

    def _is_marked_not_to_static(self, function: Any) -> bool:
        if options := getattr(self._calls, "TransformOptions", None):
            return not options.check_fn_need_transform(function, options.ToStaticMode.AST)
        mark = getattr(function, self._calls.CONVERSION_OPTIONS, None)  # as in Paddle 3.0
        return mark is not None and mark.not_convert

    def _captured(self, item: Any) -> Any:
        is_tensor = isinstance(item, pir.native().eager.Tensor)
        return self._paddle.jit.dy2static.Ld(item) if is_tensor else item

    def _marked(self, value: Any, role: str) -> Any:
        if not value.is_dense_tensor_type():
            return value
        copy = self._paddle.assign(value)
        self.roles[copy.get_defining_op().id()] = role
        return copy

    def _copying(self, to_tensor: Callable[..., Any]) -> Callable[..., Any]:
        def copying(data: Any, *args: Any, **kwargs: Any) -> Any:
            is_value = isinstance(data, self._paddle.pir.Value)
            return to_tensor(self._marked(data, writes.COPY) if is_value else data, *args, **kwargs)

        return copying

    def _in_place(self, name: str) -> Callable[..., Any]:
        """For `clip_` and its like, Paddle looks up `clip`, which leaves the operand as it is."""
        paddle = self._paddle
        function = operator.attrgetter(name.partition(".")[2])(paddle)

        def in_place(*args: Any, **kwargs: Any) -> Any:
            operands = [*args, *kwargs.values()][function is paddle.where :]
            target = self._captured(kwargs.get("x", operands[0]))
            result, program = function(*args, **kwargs), paddle.static.default_main_program()
            is_view = result.get_defining_op().name() in writes.VIEWS
            if result.is_same(target):
                return target
            if not is_view and (result.dtype, result.ndim) == (target.dtype, target.ndim):
                paddle.assign(result, target)
                return target
            self._marked(target, writes.REPLACED)
            if result.get_defining_op().get_parent_block().parent_op.name() == "builtin.module":
                self._records._global_inplace_map.add(program, target, result)
            return result

        return in_place


def _at_top_level(record: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Before 3.3, Paddle declares a weight inside the branch or loop that first reads it."""

    def recorded(program: Any, tensor: Any) -> Any:
        ir = pir.paddle().pir
        here = ir.get_current_insertion_point()
        ir.set_insertion_point_to_block_end(program.global_block())
        try:
            return record(program, tensor)
        finally:
            ir.set_insertion_point(here)

    return recorded


def _keeping_defaults(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle would evaluate a function's defaults again, where their names are unknown."""

    def generated(module: Any, baseline: Any) -> tuple[Any, str]:
        arguments = module.body[-1].args
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        made, file = generate(module, baseline)
        made.__defaults__, made.__kwdefaults__ = baseline.__defaults__, baseline.__kwdefaults__
        return made, file

    return generated


def _copied(arguments: Any) -> Callable[[Any], list[Any]]:
    """Return copies of a block's arguments, where Paddle gives references into a C++ vector.

    Finishing a loop frees that vector. If a reference outlives it, pybind11 hands the same object
    out for whichever value next has that address, and reading it later can crash.
    """
    return lambda block: list(map(pir.native().pir.Value, arguments.__get__(block)()))


def _sound(finish: Any) -> Callable[[Any], list[Any]]:
    """Give a loop variable that the body passes on as it is, such as a list, its first value.

    Paddle 3.3 means to, but the value that it returns can lie in freed memory.
    """

    def results(loop: Any) -> list[Any]:
        body, (_, *firsts) = loop.body(), loop.as_operation().operands_source()
        _, *nexts = body.ops[-1].operands_source()
        # Variables that begin in the body come last, and have no first value.
        variables = enumerate(zip(firsts, body.args(), nexts, strict=False))
        kept = {index: first for index, (first, now, later) in variables if later.is_same(now)}
        return [kept.get(index, value) for index, value in enumerate(finish.__get__(loop)())]

    return results
