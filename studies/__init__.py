"""Running, storing and reporting studies."""

from typing import TYPE_CHECKING, Any

import lazy_loader

import aoa

if TYPE_CHECKING:
    from aoa.plots import plot_convergence
    from aoa.studies.errors import InputError, StudyError
    from aoa.studies.runner import StudyResult, run_study
    from aoa.studies.storage.run_directory import load_study
    from aoa.studies.trained_run import TrainedRun

__all__ = ["InputError", "StudyError", "StudyResult", "TrainedRun", "load_study", "plot_convergence", "run_study"]
_get_attribute, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "errors": ["InputError", "StudyError"],
        "runner": ["StudyResult", "run_study"],
        "storage.run_directory": ["load_study"],
        "trained_run": ["TrainedRun"],
    },
)


def __getattr__(name: str) -> Any:
    return aoa.plot_convergence if name == "plot_convergence" else _get_attribute(name)
