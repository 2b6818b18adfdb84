"""Runs each family's suite as if no other family were installed."""

import copy
from pathlib import Path

import pytest

from core.registry.discovery import discover
from core.registry.selection import Registry


@pytest.fixture(scope="module")
def prove(prove, request):
    family = request.path.relative_to(Path(__file__).parent).parts[0]
    alone = copy.copy(prove)
    alone.registry = Registry(block=[p.name for p in discover() if p.name != family])
    return alone
