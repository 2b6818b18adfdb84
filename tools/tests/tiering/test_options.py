"""What the options of `jit` come to."""

import pytest

from paddle2trt.tiering import options
from paddle2trt_runtime import libraries


@pytest.fixture
def both_installed(monkeypatch):
    both = [libraries.Library("tensorrt", "8.6.1"), libraries.Library("tensorrt_rtx", "1.7.0")]
    monkeypatch.setattr(libraries, "installed", lambda: both)
    monkeypatch.setattr(options, "_default_level", options._default_level.__wrapped__)


@pytest.mark.parametrize(("version", "level"), [(None, 2), ("8.x", 2), ("rtx", 3)])
def test_the_default_level_is_that_of_the_library_that_builds(both_installed, version, level):
    assert options.Options(trt_version=version).level == level
    assert options.Options(trt_version=version, optimization_level=1).level == 1
