"""What scorers and stages have in common, and the registry of their classes."""

from abc import abstractmethod
from typing import ClassVar, Protocol, Self

from .data.label_map import LabelIndexMap
from .io.archive import Archive, UnregisteredError


class Component(Protocol):
    """An immutable fitted part of a model."""

    name: ClassVar[str]  # in the registry, in `FitConfig` and in model files

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        raise self.make_unsupported_error("add_labels")

    def drop_training_state(self) -> Self:
        return self

    @abstractmethod
    def save(self, archive: Archive) -> None:
        """Write to the component's own section, with no training state if `archive.serving`."""

    @classmethod
    def make_unsupported_error(cls, method: str) -> ValueError:
        return ValueError(f"The model's {cls.name!r} component does not support {method}.")


class Registry[Kind: Component](dict[str, type[Kind]]):
    def __init__(self, name: str, *classes: type[Kind]) -> None:
        super().__init__({component_class.name: component_class for component_class in classes})
        self.name = name

    def register(self, component_class: type[Kind]) -> type[Kind]:
        """Add a class under its `name`. This also works as a decorator."""
        self[component_class.name] = component_class
        return component_class

    def __missing__(self, name: str) -> type[Kind]:
        raise UnregisteredError(
            f"{name!r} is not in {self.name}, which has {list(self)}. Import the module that "
            "registers it first."
        )
