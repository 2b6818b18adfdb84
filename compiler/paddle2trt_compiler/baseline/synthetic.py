"""Synthetic inputs, for checking or timing a model when the user has given none."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from paddle2trt_compiler.baseline.sample_store import SampleStore
from paddle2trt_runtime.dtypes import Array
from paddle2trt_runtime.errors import Error
from paddle2trt_runtime.execution.feeds import read_feeds
from paddle2trt_runtime.format.tensor_specs import TensorSpec

MIN, OPT, MAX = range(3)
Shapes = dict[str, tuple[int, ...]]
AFFORDABLE = 1 << 19  # elements of input that Paddle's CPU gets through in a moment
ROW_OF_SETTINGS = 4  # an input this short per row, beside a larger one, holds sizes or scales
LARGER = 1.5  # a sample whose values are this much larger than the others' is worth a check too
MAX_CHANNELS = 4  # of an image


class Synthetic(dict[str, Array]):
    """Inputs that no user gave, so the model may not be meant for them."""


def is_setting(shape: Sequence[int], largest: Sequence[int]) -> bool:
    return math.prod(shape[1:]) <= ROW_OF_SETTINGS and len(shape) < len(largest)


def settings_among(ports: Sequence[TensorSpec]) -> set[str]:
    shapes = shapes_at(ports, MAX)
    largest = max(shapes.values(), key=math.prod, default=())
    return {name for name, shape in shapes.items() if is_setting(shape, largest)}


def is_blank(feeds: Mapping[str, Array]) -> bool:
    """Say whether these are the inputs of a warm-up: one value, or one colour, throughout."""
    largest = max((data.shape for data in feeds.values()), key=math.prod, default=())
    contents = [data for data in feeds.values() if not is_setting(data.shape, largest)]
    return math.prod(largest) > 1 and all(map(_is_uniform, contents))


def _is_uniform(data: Array) -> bool:
    channels = [axis for axis in (1, -1) if data.ndim > 3 and data.shape[axis] <= MAX_CHANNELS]
    pixels = [np.moveaxis(data, axis, -1) for axis in channels if data.size > MAX_CHANNELS**3]
    return not data.size or any(
        (one == one[(0,) * (one.ndim - 1)]).all() for one in (data[..., None], *pixels)
    )


def sample_feeds(
    ports: Sequence[TensorSpec],
    values_at: Mapping[str, Sequence[Array]],
    point: int = OPT,
    shapes: Shapes | None = None,
    caution: int = 0,
    zero: bool = False,
) -> Synthetic:
    """Return inputs at a point of the range: the `values_at` values there if any, and else noise.

    From a `caution` of 1 no integer is 0, and from 2 no float is 0 or less, except that `zero` puts
    one 0 into each input of floats. Several would tie in a sort.
    """
    shapes, feeds = shapes or shapes_at(ports, point), Synthetic()
    largest = max(shapes.values(), key=math.prod, default=())
    for index, port in enumerate(port for port in ports if port.name in shapes):
        rng = np.random.default_rng([point, index])  # so that caution in one input moves no other
        shape, kind = shapes[port.name], np.dtype(port.dtype).kind
        setting = is_setting(shape, largest)
        if port.values is not None:
            data = np.asarray(port.values[point])
        elif port.name in values_at:  # repeated or cut to size, since the user's range may differ
            data = np.resize(values_at[port.name][point], math.prod(shape))
        elif kind in "biu":  # 0 and 1 are valid as ids, indices and masks, and 1 as a divisor
            data = rng.integers(int(caution > 0), 256 if port.dtype == "uint8" else 2, shape)
        elif setting and "shape" in port.name and shape[-1:] == (2,):  # as detectors take it
            data = np.broadcast_to(largest[-2:], shape)
        elif setting:
            data = rng.uniform(0.5, 1, shape)
        else:
            data = rng.uniform(0.5, 1, shape) if caution > 1 else rng.standard_normal(shape)
            if zero and data.size > 1:
                data.flat[rng.integers(data.size)] = 0
        feeds[port.name] = np.asarray(data).reshape(shape).astype(port.dtype)
    return feeds


def affordable_feeds(ports: Sequence[TensorSpec]) -> Synthetic:
    """Return noise at opt, or near min if that is too large."""
    point, shapes = OPT, shapes_at(ports, OPT)
    if size_of(shapes) > AFFORDABLE:
        point, shapes = MIN, small_shapes(ports)
    return sample_feeds(ports, {}, point, shapes, caution=1)


def choices(
    profiles: Sequence[Sequence[TensorSpec]], values_at: Mapping[str, Sequence[Array]]
) -> Iterator[list[Synthetic]]:
    """Yield, for each shape that is worth a check, inputs to try until Paddle gives numbers."""
    first = profiles[0]
    opt, most = shapes_at(first, OPT), shapes_at(first, MAX)
    wanted = [(ports, OPT, shapes_at(ports, OPT)) for ports in profiles]
    wanted.append((first, MIN, shapes_at(first, MIN)))
    taller = {n: (min(s[0] + 1, most[n][0]), *s[1:]) if s else s for n, s in opt.items()}
    alone = all(shapes == opt for _, _, shapes in wanted)
    if size_of(most) <= max(AFFORDABLE, 2 * size_of(opt)) or (alone and taller == opt):
        wanted.append((first, MAX, most))
    elif alone or all(shape[:1] == (1,) for name, shape in opt.items() if taller[name] != shape):
        wanted.append((first, OPT, taller))  # one row hides the faults between rows
    seen, cautions = [], _cautions(first)
    for ports, point, shapes in wanted:
        key = shapes, [port.values[point] for port in ports if port.values]
        if key not in seen:
            seen.append(key)
            yield [sample_feeds(ports, values_at, point, shapes, caution) for caution in cautions]


def edge_case_inputs(
    ports: Sequence[TensorSpec], values_at: Mapping[str, Sequence[Array]]
) -> list[Synthetic]:
    """Return inputs to try in turn, with odd sizes inside the range and a zero, if that is cheap.

    Round sizes hide the faults in a kernel's last elements, and noise never reaches an epsilon.
    """
    if size_of(shapes := small_shapes(ports)) > AFFORDABLE:
        return []
    return [
        sample_feeds(ports, values_at, MIN, shapes, level, zero=True) for level in _cautions(ports)
    ]


def small_shapes(ports: Sequence[TensorSpec]) -> Shapes:
    """Return odd sizes near min, or min's own if they must suit its values."""
    return shapes_at(ports, MIN) if any(port.values for port in ports) else odd_shapes(ports)


def odd_shapes(ports: Sequence[TensorSpec]) -> Shapes:
    return {p.name: tuple(map(_odd_size, *p.shapes)) for p in ports if p.shapes is not None}


def _odd_size(least: int, opt: int, most: int) -> int:
    """Return an odd multiple of the sizes' common divisor, which the model may need, or `opt`."""
    unit = math.gcd(least, opt, most) or 1
    first = max((least // unit + 1) | 1, 3) * unit
    return next((size for size in range(first, most, 2 * unit) if size != opt), opt)


def _cautions(ports: Sequence[TensorSpec]) -> tuple[int, ...]:
    has_integers = any(np.dtype(port.dtype).kind in "iu" and not port.values for port in ports)
    return (0, 1, 2) if has_integers else (0, 2)


def shapes_at(ports: Sequence[TensorSpec], point: int) -> Shapes:
    return {port.name: port.shapes[point] for port in ports if port.shapes is not None}


def size_of(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def elements(feeds: Mapping[str, Array]) -> int:
    return sum(data.size for data in feeds.values())


def spread_within(samples: SampleStore, ports: Sequence[TensorSpec]) -> list[dict[str, Array]]:
    """Return the smallest, a middle and the largest of the samples that lie in the ranges.

    The one with the largest values is added if it stands out, since it overflows first.
    """
    fitting = sorted(
        (elements(feeds), index, max(map(peak, feeds.values()), default=0))
        for index, feeds in enumerate(samples)
        if fits(feeds, ports)
    )
    if not fitting:
        return []
    last, peak_entry = len(fitting) - 1, max(fitting, key=lambda entry: entry[2])
    chosen = [fitting[0], fitting[last // 2], fitting[last]]
    chosen += [peak_entry] if peak_entry[2] > LARGER * max(entry[2] for entry in chosen) else []
    return [samples[index] for _, index, _ in dict.fromkeys(chosen)]


def peak(data: Array) -> float:
    """Return the largest finite magnitude."""
    if data.dtype.kind == "f":  # two quick passes, which usually do
        ends = float(data.max(initial=0)), -float(data.min(initial=0))
        if math.isfinite(sum(ends)):
            return max(ends)
    return float(np.abs(data).max(initial=0, where=np.isfinite(data)))


def fits(feeds: Mapping[str, Array], ports: Sequence[TensorSpec]) -> bool:
    try:
        read_feeds(feeds, ports, ())
    except Error:
        return False
    return True
