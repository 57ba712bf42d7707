"""The phrases that say what each label means: its descriptions, and its name."""

from collections import Counter

import regex

from ..task import Task

_SEPARATOR = regex.compile(r"[\s_]+|(?<=\pL)-(?=\pL)|(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll})")
_IDENTIFIER = regex.compile(
    r"(class|label|tag|topic|category|cluster|target)?[\W_]*\d+|\S+[:/]\S*\d\S*", regex.IGNORECASE
)
_LETTER_WORD = regex.compile(r"\b(?:[A-Za-z]{3,}|[\pL\pM]*[\pL--\p{ASCII}][\pL\pM]*)\b", regex.V1)
MIN_CODED_FRACTION = 0.9  # of the names that have a digit, if they are all codes


def get_label_phrases(task: Task) -> list[list[str]]:
    """A label with no description and a meaningless name has none."""
    names = [_SEPARATOR.sub(" ", name).strip() for name in task.names]
    if sum(any(map(str.isdigit, name)) for name in names) >= MIN_CODED_FRACTION * len(names):
        names = _strip_codes(names)
    return [
        [text for text in task.descriptions.get(key, ()) if text not in (key, name)]
        + ([name] if name and not _IDENTIFIER.fullmatch(key) else [])
        for key, name in zip(task.names, names, strict=True)
    ]


def _strip_codes(names: list[str]) -> list[str]:
    """Keep "sports" of "01 sports", and nothing of "A01.1" or of "sensor 1" and "sensor 2"."""
    word_lists = list(map(_LETTER_WORD.findall, names))
    counts = Counter(word for words in word_lists for word in set(words))
    return [" ".join(w for w in words if 2 * counts[w] <= len(names)) for words in word_lists]
