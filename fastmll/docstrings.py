"""Reuse of parameter descriptions across the classes and functions that accept them."""

import inspect
import re
from collections.abc import Callable
from typing import Any


def make_doc_decorator[Item: Callable[..., Any]](source: str | None) -> Callable[[Item], Item]:
    """Return a decorator that appends `source`'s numpydoc sections, filtered by signature."""
    sections = dict(re.findall(r"(?ms)^(\w+)\n-+\n(.*?)(?:\n\n|\n\Z)", source or ""))
    entries = re.findall(r"(?m)^(\w+)( : .*)((?:\n    .*)+)", sections.get("Parameters", ""))
    descriptions = {name: (type_spec, text) for name, type_spec, text in entries}

    def format_entry(parameter: inspect.Parameter) -> str:
        type_spec, text = descriptions[parameter.name]
        default = "" if parameter.default is parameter.empty else f", default={parameter.default!r}"
        return f"{parameter.name}{type_spec}{default}{text}"

    def decorate(item: Item) -> Item:
        if item.__doc__:  # python -OO strips docstrings
            parameters = "\n".join(map(format_entry, inspect.signature(item).parameters.values()))
            text, *examples = inspect.cleandoc(item.__doc__).partition("\n\nExamples\n")
            for title, body in (sections | {"Parameters": parameters}).items():
                text += "" if f"\n{title}\n" in text else f"\n\n{title}\n{'-' * len(title)}\n{body}"
            item.__doc__ = text + "".join(examples)
        return item

    return decorate
