"""TensorRT versions: specs, the target that converters write for, and what is installed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from ..errors import Error

SUPPORTED = ((8, 6), *((10, minor) for minor in range(17)), *((11, minor) for minor in range(10)))
RTX_GENERATION = (11, 0)  # TensorRT-RTX numbers itself 1.x, and has TensorRT 11's API


@dataclass(frozen=True)
class TensorRTVersion:
    """The TensorRT that a program is compiled for. It decides the usable layers and dtypes."""

    major: int
    minor: int
    rtx: bool = False

    def __str__(self) -> str:
        return "rtx" if self.rtx else f"{self.major}.{self.minor}"

    def matches(self, spec: str | None) -> bool:
        """Say whether this version meets a spec such as "8.x", "10.8", ">=10,<11" or "rtx"."""
        if spec is None:
            return True
        versions = parse_spec(spec)
        return self.rtx if versions is None else f"{self.major}.{self.minor}" in versions

    @property
    def _title(self) -> str:
        return "TensorRT-RTX" if self.rtx else f"TensorRT {self}"

    @property
    def _wide(self) -> bool:
        """Whether this version has int64, bfloat16 and strongly typed networks."""
        return self.major >= 10


@dataclass(frozen=True)
class Library:
    """An installed TensorRT. It decides how a call is spelled."""

    module: str
    release: str
    version: TensorRTVersion

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.version.rtx else 'TensorRT'} {self.release}"


@cache
def parse_spec(spec: str) -> SpecifierSet | None:
    """Return the versions that `spec` admits, or None for "rtx"."""
    text = str(spec).strip().lower()
    if text == "rtx":
        return None
    if short := re.fullmatch(r"(\d+)(?:\.x|(\.\d+)(?:\.x|(?:\.\d+)*))?", text):
        return SpecifierSet(f"=={short[1]}{short[2] or ''}.*")
    try:
        if text:
            return SpecifierSet(text)
    except InvalidSpecifier:
        pass
    raise Error(
        f"trt_version {spec!r} is not a version spec.\n"
        'Use a generation ("8.x"), a release ("8.6"), a range (">=10,<11") or "rtx".'
    )


def installed() -> list[Library]:
    """Return the installed libraries without importing them, TensorRT before TensorRT-RTX."""
    found = []
    for module in ("tensorrt", "tensorrt_rtx"):
        for suffix in ("", "_cu13", "_cu12", "_cu11"):
            try:
                release = metadata.version(module + suffix)
            except metadata.PackageNotFoundError:
                continue
            rtx, number = module == "tensorrt_rtx", Version(release)
            generation = RTX_GENERATION if rtx else (number.major, number.minor)
            found.append(Library(module, release, TensorRTVersion(*generation, rtx)))
            break
    return found


def _meets(library: Library, spec: str | None) -> bool:
    version = library.version
    if (version.major, version.minor) < SUPPORTED[0] or version.major == 9:
        return False
    versions = None if spec is None or version.rtx else parse_spec(spec)
    return version.matches(spec) or (versions is not None and library.release in versions)


def resolve_target(spec: str | None) -> TensorRTVersion:
    """Return the installed version if it meets `spec`, and otherwise the oldest that does."""
    if spec is not None and parse_spec(spec) is None:
        return TensorRTVersion(*RTX_GENERATION, rtx=True)
    for library in installed():
        if _meets(library, spec) and (spec is None or not library.version.rtx):
            return library.version
    for major, minor in SUPPORTED:
        if (version := TensorRTVersion(major, minor)).matches(spec):
            return version
    raise Error(
        f"trt_version {spec!r} matches no supported TensorRT.\n"
        'Use "8.x" (which is 8.6), "10.x", "11.x" or "rtx".'
    )


def require_library(spec: str | None) -> Library:
    """Return the installed library that meets `spec`, for building real engines."""
    wanted = resolve_target(spec)
    libraries = installed()
    for library in libraries:
        if _meets(library, spec):
            return library
    have = " and ".join(map(str, libraries)) or "no TensorRT"
    package = "tensorrt-rtx" if wanted.rtx else f"tensorrt=={wanted.major}.*"
    asked = "a supported TensorRT is needed" if spec is None else f"trt_version is {spec!r}"
    raise Error(
        f"{asked}, but {have} is installed.\n"
        f"Install it (pip install '{package if spec else 'tensorrt'}'), pass trt_version=None to "
        'use the installed one, or check the model without a GPU on device="reference".'
    )


def reference_library(target: TensorRTVersion) -> Library:
    """Return the library whose network stands for `target` on the reference device."""
    libraries = installed()
    for library in reversed(libraries):
        if library.version.rtx or library.version == target:
            return library
    raise Error(
        'device="reference" makes its network with TensorRT-RTX, which is not installed.\n'
        "Install it: pip install tensorrt-rtx"
    )
