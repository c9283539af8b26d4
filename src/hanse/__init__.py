"""Federated learning for hospital and research consortia."""

import importlib
from typing import TYPE_CHECKING, Any

from hanse.errors import HanseError, InputError
from hanse.version import VERSION

if TYPE_CHECKING:
    from hanse.models.saved import TrainedModel, load_model
    from hanse.report.compared.result import Comparison
    from hanse.report.result import Result
    from hanse.simulation.compare import compare
    from hanse.simulation.simulate import simulate
    from hanse.study.study import Study

__all__ = [
    "Comparison",
    "HanseError",
    "InputError",
    "Result",
    "Study",
    "TrainedModel",
    "compare",
    "load_model",
    "simulate",
]
__version__ = VERSION

# Imported on first use, so that `hanse --help` waits for no numerical library.
_HOMES = {
    "Comparison": "hanse.report.compared.result",
    "Result": "hanse.report.result",
    "Study": "hanse.study.study",
    "TrainedModel": "hanse.models.saved",
    "compare": "hanse.simulation.compare",
    "load_model": "hanse.models.saved",
    "simulate": "hanse.simulation.simulate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hanse' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
