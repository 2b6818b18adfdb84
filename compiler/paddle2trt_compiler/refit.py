"""New weights for a model's engines: the retrained model is converted as the first one was."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from paddle2trt_compiler.baseline.synthetic import spread_within
from paddle2trt_compiler.builder.backend import Backend
from paddle2trt_compiler.builder.compilation import Compilation
from paddle2trt_compiler.builder.engine import assemble
from paddle2trt_compiler.builder.limit_search import LimitSearch
from paddle2trt_compiler.builder.network import make_network
from paddle2trt_compiler.builder.network_signature import network_signature, weights_of
from paddle2trt_compiler.compiler import Compiler
from paddle2trt_compiler.frontend.load import load_with
from paddle2trt_compiler.loader.functions import is_layer
from paddle2trt_compiler.loader.load import LOAD_OPTIONS, LoadOptions
from paddle2trt_compiler.network import reader
from paddle2trt_compiler.network.description import Network, encode
from paddle2trt_compiler.options import Options
from paddle2trt_compiler.passes.partition import Partition
from paddle2trt_compiler.passes.plan import Plan
from paddle2trt_compiler.plugins import Registry
from paddle2trt_compiler.progress import run_with_progress
from paddle2trt_compiler.timing import timed
from paddle2trt_compiler.verify.check import Samples, check_for, start_check
from paddle2trt_compiler.verify.examine import Examiner
from paddle2trt_compiler.verify.verify import Verifier, precision_for
from paddle2trt_runtime import signature
from paddle2trt_runtime.compiled import Compiled
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution.pipeline import Pipeline
from paddle2trt_runtime.fallback import pir
from paddle2trt_runtime.format.model import Blob, EngineStep, Model

logger = logging.getLogger(__name__)
NetworkSignature = list[dict[str, Any]]
AGAIN = "The model is as it was. Compile the retrained one anew."


def refitted(
    compiled: Compiled,
    retrained: Any,
    checking: Any,
    arguments: Mapping[str, Any],
    registry_of: Callable[[Options], Registry],
) -> Compiled:
    old, running = compiled.model, compiled.pipeline
    if (record := old.built_with.get("refit")) is None:
        raise Error("the model was not compiled for that. Compile it with refittable=True.")
    if running is None or running.closed:
        raise Error("only a model that can run can be refitted. Save it, then load it.")
    for name in arguments.keys() - set(LOAD_OPTIONS):
        known = ", ".join(LOAD_OPTIONS)
        raise Error(f"refit takes no argument {name!r}. It takes: check, {known}.")
    gpu = running.gpu.index if running.gpu else 0
    verifier = _verifier(compiled, retrained, LoadOptions(**arguments), gpu, registry_of)
    samples, checked = start_check(verifier, checking)
    compiled_from = compiled.source if isinstance(compiled.source, Compiler) else None
    samples = samples or (_samples_of(compiled_from) if compiled_from else [])
    mitigations = (
        {int(key): text for key, text in record[kind].items()} for kind in ("pins", "forced")
    )
    planner = verifier.compilation.planner.with_mitigations(record["fenced"], *mitigations)
    planner.allow(samples)
    plan = planner.plan()
    if (steps := plan.report.to_dict()["steps"]) != old.report["steps"]:
        raise Error(f"the retrained model runs as {steps}, not {old.report['steps']}.\n{AGAIN}")
    precision = precision_for(verifier.compilation.graph, plan.report.to_dict(), old.device)
    check, inputs = check_for(verifier, samples, precision) if checked else (None, "")
    # The build's check has run the large shapes, but each further profile needs its own sample.
    further = verifier.compilation.profiles[1:] or verifier.compilation.hot
    if check and inputs == "made up" and not further:
        check.keep_to_small(bool((old.report.get("check") or {}).get("compared")))
    search = LimitSearch(plan, plan.report.engines, check.prepare if check else None)
    work = partial(_refitted, old, plan, verifier.backend, search)
    with timed(logger, "refit"):
        model = run_with_progress("Refitting", work, search.meanwhile)
    steps = [search.limited(step) if isinstance(step, EngineStep) else step for step in model.steps]
    model = replace(model, steps=steps)
    if signature.outputs(model) != signature.outputs(old):
        raise Error(f"the retrained model has other outputs.\n{AGAIN}")
    if check:
        outcome = Examiner(verifier, check).examine(planner, plan, model)
        if fault := outcome.fault:
            raise Error(f"the refitted model is wrong, as after an overflow: {fault}.\n{AGAIN}")
        model.report["check"] = check.summary(outcome, inputs, [])
    parts = verifier.compilation, verifier.backend, verifier.baseline
    source = Compiler(*parts, samples if checked else None, None)
    return Compiled(model, Pipeline(model, gpu), source)


def _samples_of(compiler: Compiler) -> Samples:
    """Return the user's samples. A saved file has none, since it must not give them away."""
    compilation = compiler.compilation
    return [*(compiler.samples or ()), *spread_within(compilation.samples, compilation.ports)]


def _verifier(
    compiled: Compiled,
    retrained: Any,
    loading: LoadOptions,
    gpu: int,
    registry_of: Callable[[Options], Registry],
) -> Verifier:
    old, record = compiled.model, compiled.model.built_with["refit"]
    if is_layer(retrained) and loading.input_spec is None and loading.before is None:
        spec, declared = pir.paddle().static.InputSpec, record["declared"]
        specs = [spec(list(s), p.dtype, p.name) for p, s in zip(old.inputs, declared, strict=True)]
        loading = replace(loading, input_spec=specs)
    graph, baseline, config, _ = load_with(retrained, loading)
    if (names := list(graph.input_names)) != (before := [port.name for port in old.inputs]):
        raise Error(f"the retrained model takes {names}, not {before}.\n{AGAIN}")
    ranges = {
        p.name: (p.shapes[0], record["opts"][p.name], p.shapes[2]) for p in old.inputs if p.shapes
    }
    shapes = {name: (lo, opts if lo else lo, hi) for name, (lo, opts, hi) in ranges.items()}
    values = {port.name: port.values for port in old.inputs if port.shapes and port.values}
    plugins = (
        compiled.source.compilation.options.plugins if isinstance(compiled.source, Verifier) else ()
    )
    options = Options(**record["options"], shapes=shapes, values=values, plugins=plugins)
    spec = (
        old.report["trt_version"] if old.device == "reference" else f"=={old.built_with['release']}"
    )
    backend = Backend.choose("rtx" if old.report["trt_version"] == "rtx" else spec, old.device, gpu)
    compilation = Compilation(graph, config, backend.target, options, registry_of(options))
    return Verifier(compilation, backend, baseline)


def _refitted(old: Model, plan: Plan, backend: Backend, search: LimitSearch) -> Model:
    record, signatures = old.built_with["refit"], list[NetworkSignature]()
    engines = [step for step in old.steps if isinstance(step, EngineStep)]
    pending: Iterator[tuple[EngineStep, NetworkSignature]] = zip(
        engines, record["outlines"], strict=True
    )

    def engine(partition: Partition) -> EngineStep:
        step, before = next(pending)
        with backend.builder() as (adapter, builder):
            # Formats 1 and 2 have no guards, and so none of the outputs that those read.
            made = make_network(plan, partition, backend, adapter, builder, "guarded" in record)
            search.add(made)
            network, _ = reader.read(adapter.trt, made.emitter.network, copies=True)
            after = network_signature(network, made.emitter.fp32_layers)
            _compare(before, after)
            # The engine goes on knowing its layers by their first names.
            signatures.append([b | {"name": a["name"]} for a, b in zip(before, after, strict=True)])
            if backend.reference:
                return made.step(encode(network), made.profiles[0])
            if (made.held, made.outputs) != (step.held, step.outputs):
                raise Error(f"the retrained model names its tensors differently.\n{AGAIN}")
            blob = _with_weights(step.blob, network, before, after, adapter, backend)
            return replace(step, blob=blob, guards=made.guards)

    model = assemble(plan, backend, engine)
    built_with = old.built_with | {"refit": record | {"outlines": signatures}}
    return replace(model, built_with=built_with)


def _op(row: Mapping[str, Any]) -> str:
    return row["name"].rpartition(":")[0]


def _compare(before: NetworkSignature, after: NetworkSignature) -> None:
    for old, new in zip_longest(before, after):
        if not (old and new and old["form"] == new["form"]):
            raise Error(
                f"the retrained model needs another network at {_op(new or old)}. Its architecture "
                "differs, or its weights change a decision of the build, such as a fold or an op "
                f"that must stay in fp32.\n{AGAIN}"
            )


def _with_weights(
    blob: Blob,
    network: Network,
    before: NetworkSignature,
    after: NetworkSignature,
    adapter: Any,
    backend: Backend,
) -> bytes:
    """Refit a copy of the engine, so that a failure leaves the running one alone."""
    assert backend.gpu is not None
    bindings, layers = adapter.bindings, {layer.name: layer for layer in network.layers}
    engine = bindings.deserialize(blob, backend.gpu.index)
    refitter = adapter.trt.Refitter(engine, bindings.logger)
    slots = {(name, role.name): role for name, role in zip(*refitter.get_all(), strict=True)}
    for old, new in zip(before, after, strict=True):
        for role, data in weights_of(layers[new["name"]]).items():
            if (slot := slots.get((old["name"], role))) is not None:
                if not refitter.set_weights(old["name"], slot, adapter.weights(data)):
                    raise Error(f"{bindings.failure(f'cannot refit {_op(new)}')}\n{AGAIN}")
            elif old["weights"][role] != new["weights"][role]:
                raise Error(
                    f"the engine has built in a constant of {_op(new)} that differs.\n{AGAIN}"
                )
    if not refitter.refit_cuda_engine():
        raise Error(f"{bindings.failure('TensorRT cannot refit the engine')}\n{AGAIN}")
    return bytes(engine.serialize())
