from . import gathering, joining, padding, repeating, reshaping, scattering, slicing  # noqa: F401
from .registry import family

__all__ = ["family"]
