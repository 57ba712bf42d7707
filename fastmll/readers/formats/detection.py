"""Inference of a file's format from its suffix, or else from its first lines."""

import re

from ..base import BufferedSource, DataError, Options

_SUFFIXES = {
    "csv": ".csv .tab",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
    "parquet": ".parquet .pq",
    "excel": ".xlsx .xlsm .xlsb .xls .ods",
    "fasta": ".fasta .fa .faa .fna .fas",
    "arff": ".arff",
    "svmlight": ".svm .svmlight .libsvm .xmc",
    "numpy": ".npy .npz",
    "gaf": ".gaf",
}
FORMAT_BY_SUFFIX = {
    suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()
}
_ADVICE_BY_SUFFIX = {  # of the files that are not data files
    **dict.fromkeys([".zip", ".mat", ".pkl", ".h5"], "Convert it to CSV or Parquet."),
    ".safetensors": "It is a model file.",
    ".obo": "Pass it as hierarchy=... (--hierarchy).",
    ".gaf": "It has no features, so pass it as labels=... (--labels) with a feature file.",
}
_URIS = r"\t\s*+(?:(?:<[^<>\s]++>|https?://[^<>\s]++)\s*+)"
ANNIF_LINE = re.compile(rf"((?:[^\t]++|{_URIS}*+(?!$))*+)({_URIS}++)")  # the text and the subjects
_SVMLIGHT_START = re.compile(
    r"\s*\d+\s+\d+\s+\d+\s*$|([-+\d., ]*\s)?\s*(qid:\d+\s+)?\d+:[-+.\w]+(\s|$)"
)
_GAF_LINE = re.compile(r"!gaf|([^\t]*\t){4}GO:\d+(\t[^\t]*){10}", re.IGNORECASE)
_SEQUENCE_LINE = re.compile(r"([A-Za-z*-]{10} )*+[A-Za-z*-]+")  # optionally in blocks of 10
_JSON_START = re.compile(r'\s*(\{\s*"(.*\}\s*$|.{100000})|\[\s*(\{\s*("|$)|$))')
_FASTA_HEADERS = rb"(?:\s*+[>;][^\n]*+\n){0,100}+"  # which could also be plain text


def detect_format(source: BufferedSource, options: Options) -> str:
    format, advice = FORMAT_BY_SUFFIX.get(source.suffix), _ADVICE_BY_SUFFIX.get(source.suffix)
    if options.is_label_file and format in ("arff", "fasta"):
        raise DataError(source.path, f"unsupported label file type {source.suffix}. Use CSV.")
    if advice and not (options.is_label_file and format):
        raise DataError(source.path, f"unsupported file type {source.suffix}. {advice}")
    if format:
        return format
    lines = source.peek_lines(_FASTA_HEADERS) or [""]
    if _JSON_START.match(lines[0]):
        return "json"
    starts_with_label = any(line.lstrip().startswith("__label__") for line in lines)
    if starts_with_label or 2 * sum("__label__" in line for line in lines) > max(2, len(lines)):
        return "fasttext"
    detect = _detect_label_format if options.is_label_file else _detect_data_format
    return detect(source, lines, options)


def _detect_label_format(source: BufferedSource, lines: list[str], options: Options) -> str:
    if any(map(_GAF_LINE.match, lines)):
        return "gaf"
    if re.match(r"\s*\d+\s+\d+\s*\n\s*\d+:", "\n".join(lines[:2])):
        return "svmlight"
    # A table has a header that names its IDs or tags, or IDs and equally many tabs on each line.
    names = {"id", "tags", *(str(name).casefold() for name in (options.ids, options.tags) if name)}
    has_header = len(cells := _split_header(lines[0].casefold())) > 1 and names.intersection(cells)
    has_ids = any(line.partition("\t")[0].strip() in (options.feature_ids or ()) for line in lines)
    has_columns = has_ids and len({line.count("\t") for line in lines} - {0}) == 1
    is_table = source.suffix == ".tsv" or has_columns or (has_header and not source.suffix)
    return "csv" if is_table else "tag_lines"


def _detect_data_format(source: BufferedSource, lines: list[str], options: Options) -> str:
    if _is_fasta(lines):
        return "fasta"
    tabbed = [line for line in lines if "\t" in line.rstrip()]
    if tabbed and all(map(ANNIF_LINE.fullmatch, tabbed)):
        return "annif"
    if source.suffix == ".tsv":
        return "csv"
    text = options.like.text if options.like and options.like.features == options.like.text else []
    if len(text) == 1 and not (options.text or options.ids):
        return _detect_header(source, lines[0], text[0])
    lines = [line[:200].lstrip() for line in lines if line.lstrip()[:1] not in "#%"][:20]
    if lines and lines[0].startswith("@"):
        return "arff"
    return "svmlight" if any(map(_SVMLIGHT_START.match, lines)) else "csv"


def _split_header(line: str) -> list[str]:
    return [cell.strip('"') for cell in re.split(r"[\t;,|]", line, maxsplit=1000)]


def _is_fasta(lines: list[str]) -> bool:
    lines = [line for line in map(str.strip, lines) if not line.startswith(";")]
    sequences = [line for line in lines if not line.startswith(">")]
    if not (
        sequences and lines[0].startswith(">") and all(map(_SEQUENCE_LINE.fullmatch, sequences))
    ):
        return False
    # "> " also starts a quotation in plain text, where a one-word line consists of letters too.
    return not lines[0].startswith("> ") or any(len(line) >= 20 for line in sequences)


def _detect_header(source: BufferedSource, line: str, text_column: str) -> str:
    """A model that takes only `text_column` also accepts one document per line."""
    cells = _split_header(line)
    if text_column in cells and not any(cell.startswith(" ") for cell in cells):
        return "csv"
    if len(cells) > 1 and {text_column.casefold(), "id"} & {
        cell.strip().casefold() for cell in cells
    }:
        raise DataError(
            source.path,
            "the line could be a CSV header or a document. Pass --format csv or --format text.",
            "line 1",
        )
    return "text"
