"""Where jobs run. Each value of Site.executor names a module here, and the Executor in it."""

from importlib import import_module

from aliquot.flow.executors.base import Ended, Executor, Job, Say
from aliquot.flow.settings.profiles import Site

__all__ = ["Ended", "Executor", "Job", "make_executor"]


def make_executor(site: Site, say: Say) -> Executor:
    module = import_module(f"{__name__}.{site.executor}")  # Only the one in use is loaded.
    executor_class: type[Executor] = getattr(module, site.executor.title())
    return executor_class(site, say)
