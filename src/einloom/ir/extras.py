"""Optional packages, and what to say when one is missing."""

from importlib import import_module
from typing import Any

from einloom.ir.errors import Error, Location

# For each module, the package that provides it and the extra that lists that package.
EXTRAS = {
    "distributed": ("distributed", "dask"),
    "matplotlib": ("matplotlib", "plot"),
    "ml_dtypes": ("ml_dtypes", "bfloat16"),
    "scipy_openblas32": ("scipy-openblas32", "cblas"),
    "torch": ("torch", "torch"),
}


class MissingExtra(Error, ImportError):
    """An optional package is not installed."""


def optional_module(name: str, purpose: str, location: Location | None = None) -> Any:
    """Imports a module of an optional package. `purpose` starts the sentence that asks for it."""
    root = name.partition(".")[0]
    package, extra = EXTRAS[root]
    try:
        return import_module(name)
    except ImportError as error:
        if (error.name or "").partition(".")[0] != root:
            raise MissingExtra(
                f"{purpose} needs {package}, which fails to load: {error}"
            ) from error
        message = f"{purpose} needs {package}: pip install {package} (the extra einloom[{extra}])"
        raise MissingExtra(message, location) from None
