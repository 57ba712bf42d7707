"""Reading an ontology from an OBO file (version 1.2 or 1.4) or a parent-child table."""

import re
from collections import defaultdict
from pathlib import Path

from ..data.encoding import NameIndex, is_missing
from ..data.hierarchy import OBSOLETE, OTHER_NAMESPACE, Ontology, check_edges, index_edges
from .base import (
    BufferedSource,
    DataError,
    FileTable,
    Options,
    ScanError,
    format_names,
    open_source,
    warn,
)
from .formats import parse_source
from .formats.detection import FORMAT_BY_SUFFIX

PART_OF_IDS = {
    "part_of",
    "obo_rel:part_of",
    "bfo:0000050",
    "http://purl.obolibrary.org/obo/bfo_0000050",
}
NAMESPACES = {
    **dict.fromkeys(["bp", "bpo", "p"], "biological_process"),
    **dict.fromkeys(["mf", "mfo", "f"], "molecular_function"),
    **dict.fromkeys(["cc", "cco", "c"], "cellular_component"),
}
_TAGS = {
    "alt_id",
    "namespace",
    "default-namespace",
    "is_a",
    "relationship",
    "replaced_by",
    "name",
    "xref",
}
_HEADER = re.compile(rb'(?im)^(?=.*\bparent"?\s*([\t,;|]|$))(?=.*\bchild"?\s*([\t,;|]|$))')
# A value ends at an unescaped "!" or a qualifier block, unless that is inside quotes.
_VALUE = re.compile(r'(?:[^"\\!{]++|\\.|"(?:[^"\\]|\\.)*+"|"|\{(?!\s*[\w:-]+\s*=))*+')

type Stanza = dict[str, list[str]]  # the values of each tag


def is_obo(source: BufferedSource) -> bool:
    lines = (line.strip().lower() for line in source.peek_lines())
    return source.suffix == ".obo" or any(
        line.startswith(("format-version:", "[term]")) for line in lines
    )


def read_stanzas(source: BufferedSource, tags: set[str]) -> dict[str, dict[str, Stanza]]:
    """Return the clauses with `tags`, by lower-case stanza type and ID. The header has ""."""
    stanzas: dict[str, dict[str, Stanza]] = defaultdict(lambda: defaultdict(dict))
    kind, stanza = "", stanzas[""][""]
    for number, line in source.iter_lines():
        tag, _, text = line.strip().partition(":")
        if (tag := tag.lower()).startswith("["):
            kind, stanza = tag[1:].partition("]")[0], {"": []}
        # A clause with a general class inclusion holds only under that condition.
        elif (tag in tags or tag in ("id", "is_obsolete")) and "gci_relation" not in text:
            value = " ".join(_VALUE.findall(text)[0].split())
            if tag == "id":
                stanza = stanzas[kind][value]  # several stanzas may have one ID
            elif "" in stanza:
                raise ScanError(number, "invalid OBO file: a stanza must start with its id")
            stanza.setdefault(tag, []).append(value)
    return stanzas


def is_obsolete(stanza: Stanza) -> bool:
    return "true" in map(str.lower, stanza.get("is_obsolete", ()))


def read_ontology(path: Path, namespace: str | None = None, encoding: str = "utf-8") -> Ontology:
    with open_source(path, encoding) as source:
        format = FORMAT_BY_SUFFIX.get(source.suffix, "csv")
        if format == "csv" and is_obo(source):
            ontology = _read_obo(source, namespace)
        elif namespace:
            raise DataError(path, "namespace requires an OBO file, not a parent-child table")
        else:
            ontology = _read_pairs(source, format)
    try:
        check_edges(ontology.edges, len(ontology.terms), ontology.terms)
    except ValueError as error:
        raise DataError(path, str(error)) from None
    return ontology


def _read_obo(source: BufferedSource, namespace: str | None) -> Ontology:
    stanzas = read_stanzas(source, _TAGS)
    if not (definitions := stanzas["term"]):
        raise DataError(source.path, "the file has no [Term] stanzas")
    part_of = PART_OF_IDS | {
        relation.lower()
        for relation, clauses in stanzas["typedef"].items()
        if {
            value.lower().replace(" ", "_")
            for value in clauses.get("name", []) + clauses.get("xref", [])
        }
        & PART_OF_IDS
    }
    primary_ids = {
        alias: term
        for term, clauses in definitions.items()
        for alias in clauses.get("alt_id", ())
        if alias not in definitions or is_obsolete(definitions[alias])
    }
    pairs = [
        (primary_ids.get(parent, parent), child)
        for child, clauses in definitions.items()
        if not is_obsolete(clauses)
        for relation, _, parent in (
            value.partition(" ")
            for value in [
                *(f"part_of {value}" for value in clauses.get("is_a", ())),
                *clauses.get("relationship", ()),
            ]
        )
        if parent and relation.lower() in part_of
    ]
    default = stanzas[""][""].get("default-namespace", [""])
    namespaces = {
        term: clauses.get("namespace", default)[0]
        for term, clauses in definitions.items()
        if not is_obsolete(clauses)
    }
    # A parent may be a term of another file. It takes its child's namespace.
    if undefined := {
        parent: namespaces[child] for parent, child in pairs if parent not in definitions
    }:
        warn(
            source.path,
            f"{len(undefined):,} parents are not defined, and have no ancestors: "
            f"{format_names(list(undefined))}",
        )
    namespaces |= undefined
    if namespace:
        names = sorted(set(filter(None, namespaces.values())))
        spellings = namespace, NAMESPACES.get(namespace.lower(), namespace)
        if (index := max(map(NameIndex(names).find, spellings))) < 0:
            raise DataError(
                source.path, f"unknown namespace {namespace!r}, expected one of {names}"
            )
        namespace = names[index]
    terms = sorted(term for term, name in namespaces.items() if not namespace or name == namespace)
    indices = {term: index for index, term in enumerate(terms)}

    def resolve_term(term: str) -> int:
        for _ in range(100):  # a replacement may be obsolete too
            term = primary_ids.get(term, term)
            if (
                term in namespaces
                or len(replacements := definitions.get(term, {}).get("replaced_by", [])) != 1
            ):
                break
            term = replacements[0]
        return indices.get(term, OTHER_NAMESPACE if term in namespaces else OBSOLETE)

    aliases = {
        term: resolve_term(term)
        for term in [*definitions, *undefined, *primary_ids]
        if term not in indices
    }
    return Ontology(terms, index_edges(dict.fromkeys(pairs), terms), aliases, is_complete=True)


def _read_pairs(source: BufferedSource, format: str) -> Ontology:
    """The columns are named parent and child, or are in that order and have no header."""
    has_header = format != "csv" or bool(_HEADER.search(source.peek()))
    parts = parse_source(
        source, Options(text=["parent", "child"], header=has_header, format=format)
    )
    table = FileTable(source.path, [batch for part in parts for batch in part.batches])
    names = (
        list(filter(None, map(table.find_column, ["parent", "child"])))
        if has_header
        else table.names
    )
    pairs = list(zip(*(table.get_strings(name).to_array() for name in names), strict=True))
    # A first row that shares no name with the others could be a header.
    if len(names) != 2 or not (
        has_header
        or len(pairs) == 1
        or set(pairs[0]) & {name for pair in pairs[1:] for name in pair}
    ):
        raise table.make_error(
            "cannot infer the parent column. Add a header with the columns parent and child."
        )
    pairs = [pair for pair in pairs if not any(cell != "NA" and is_missing(cell) for cell in pair)]
    terms = sorted({term for pair in pairs for term in pair})
    return Ontology(terms, index_edges(pairs, terms))
