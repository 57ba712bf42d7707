"""Rewrites the table of parameters in api.md from the estimators' docstrings."""

import re
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import fastmll

PAGE = Path(__file__).with_name("api.md")
KINDS = "MultiLabel", "Softmax", "BPMLL", "RBF"


def render_page():
    rows = {}
    for kind in KINDS:
        estimator = getattr(fastmll, f"{kind}Classifier")
        for name, types, lines in NumpyDocString(estimator.__doc__)["Parameters"]:
            types, _, default = types.partition(", default=")
            row = rows.setdefault(name, {"meaning": f"*{types}.* {' '.join(lines)}"})
            row[kind] = default.replace("'", '"')
    table = [["Parameter", "Meaning", *(f"`{kind}`" for kind in KINDS)], ["---"] * 6]
    table += [[f"`{n}`", *(row.get(k, "") for k in ("meaning", *KINDS))] for n, row in rows.items()]
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in table)
    pattern = r"(?s)(?<=<!-- parameters -->\n).*?(?=<!-- end -->)"
    return re.sub(pattern, lambda _: text, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
