"""Modules that only some jobs need: those that are slow to import, and those of the extras."""

from importlib import import_module
from typing import Any


def describe_missing_extra(feature: str, extra: str) -> str:
    return f'{feature} needs the "{extra}" extra: pip install "fastmll[{extra}]"'


class LazyModule:
    """Imports the module when one of its attributes is first used."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # which inspection tools probe
            raise AttributeError(name)
        setattr(self, name, value := getattr(import_module(self._module_name), name))
        return value


pa: Any = LazyModule("pyarrow")
pc: Any = LazyModule("pyarrow.compute")
pd: Any = LazyModule("pandas")
