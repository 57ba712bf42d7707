"""Gene Ontology annotation files (GAF), versions 1.0 to 2.2."""

from collections.abc import Iterator

import numpy as np

from ..base import BufferedSource, FileTable, Options, RecordBlock, ScanError, build_table, pa, pc
from ..labels.hierarchy import NO_DATA_SUFFIX

OBJECT_ID, SYMBOL, QUALIFIER, TERM, EVIDENCE_CODE = 1, 2, 3, 4, 6


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    """A line with the qualifier NOT keeps its ID, and has no known term."""

    def parse_block(block: RecordBlock) -> FileTable:
        lines = pc.split_pattern(pa.array([block.decode_text()]), "\n").flatten()
        is_data = pc.invert(pc.match_substring_regex(lines, r'^("?!|\s*$)'))
        numbers = block.first_line + np.flatnonzero(is_data)
        fields = pc.split_pattern(lines.filter(is_data), "\t", max_splits=EVIDENCE_CODE + 1)
        if (is_short := fields.value_lengths().to_numpy() <= EVIDENCE_CODE).any():
            raise ScanError(
                numbers[is_short.argmax()],
                "a GAF line must have at least 15 tab-separated fields or start with '!'",
            )
        ids, symbols, qualifiers, terms, codes = (
            pc.list_element(fields, index)
            for index in (OBJECT_ID, SYMBOL, QUALIFIER, TERM, EVIDENCE_CODE)
        )
        suffixes = pc.if_else(pc.equal(pc.ascii_upper(codes), "ND"), NO_DATA_SUFFIX, "")
        is_negated = pc.match_substring_regex(qualifiers, r"(?i)(^|\|)\s*not\s*(\||$)")
        terms = pc.if_else(is_negated, "?", pc.binary_join_element_wise(terms, suffixes, ""))
        return build_table(
            source.path,
            numbers,
            {"object_id": ids, "symbol": symbols, "term": terms},
            labels=["term"],
            index=["object_id", "symbol"],
        )

    yield from source.map_blocks(parse_block, source.iter_blocks())
