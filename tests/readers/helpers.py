import csv
import io
import json

import numpy as np


def format_csv(*rows, **options):
    csv.writer(file := io.StringIO(newline=""), **options).writerows(rows)
    return file.getvalue()


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def list_tags(dataset):
    """Return each row's positive labels, or None if all are unknown."""
    return [
        None if np.isnan(row).all() else [dataset.label_names[j] for j in np.flatnonzero(row == 1)]
        for row in dataset.Y
    ]


def format_gaf(*lines):
    rows = (
        f"DB\t{id}\tsym_{id}\t{q}\t{term}\tref\tIDA\t\tF\t5' \"end\t\tprotein\ttaxon:1\t2020\tDB"
        for id, q, term in lines
    )
    return "!gaf-version: 2.2\n" + "\n".join(rows) + "\n"


FEATURES = "gene,x\ng1,1\ng2,2\ng3,3\n"


def list_tag_sets(data):
    return [{data.label_names[j] for j in np.flatnonzero(row == 1)} for row in data.Y]
