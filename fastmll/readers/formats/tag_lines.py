"""A label file with a line of tags for each row. A line may be blank, or start with its ID."""

import re
from collections import Counter
from collections.abc import Iterator

from ..base import BufferedSource, DataError, FileTable, Options, build_table

_FIRST_TOKEN = re.compile(r"\s*([^\t,;| ]+)[\t,;| ]*(.*)")


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    lines = [
        re.sub(r'^"([^"]*)"$', r"\1", line) if line[:1] == '"' else line
        for _, line in source.iter_lines()
    ]  # as pandas and R quote
    matches = {
        number: match for number, line in enumerate(lines, 1) if (match := _FIRST_TOKEN.match(line))
    }
    tokens, tags = ([match[group] for match in matches.values()] for group in (1, 2))
    ids = options.feature_ids or set()
    if 2 * sum(map(ids.__contains__, tokens)) > min(len(tokens), len(ids)):
        yield build_table(source.path, list(matches), {"id": tokens, "tags": tags})
        return
    if len(lines) == len(tokens) > 2 and all(tags) and not options.separator:
        counts = Counter(token for line in lines for token in re.split(r"[\t,;| ]+", line))
        if all(counts[token] == 1 and token[0].isalnum() for token in tokens):
            raise DataError(
                source.path,
                f"each line starts with a unique token, such as {tokens[0]!r}, that is not a "
                "feature ID. Specify the feature file's ID column with ids=... (--ids), or if the "
                "tokens are tags, separator=... (--separator).",
            )
    yield build_table(source.path, range(1, len(lines) + 1), {"tags": lines}, labels=["tags"])
