"""The results of slow peers, in build/. Delete a file to rerun its peer."""

import json
from pathlib import Path

CACHE_DIRECTORY = Path(__file__).parent.parent / "build"


def get_cached_result(name, compute_result):
    if not (path := CACHE_DIRECTORY / f"{name}.json").exists():
        result = compute_result()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())
