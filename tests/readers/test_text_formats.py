"""ARFF, svmlight and the Extreme Classification format."""

import bz2
import contextlib
import gzip
import lzma
import warnings
from compression import zstd

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from fastmll.data.matrices import to_dense
from fastmll.readers import DataError, read_dataset

reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
HEADER = "@relation 'r: -C 2'\n@attribute a {0,1}\n@attribute b {0,1}\n@attribute x real\n@attribute c {u,'v w'}\n@data\n"
ARFF = HEADER + "1,0,2.5,u\n0,1,?,'v w'\n{1 1, 2 -1e-3}\n"
XMC = "3 4 3\n 3:1\n0, 2 1:1\n1 0:0.5 2:7\n"


def format_label_xml(*names):
    return f"<labels xmlns='urn:x'>{''.join(f'<label name={name!r}/>' for name in names)}</labels>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.arff", ARFF),
        (
            "a.txt",
            "\ufeff% note\n\n" + ARFF.replace("@data", "@DATA\n% note\n").replace("\n", "\r\n"),
        ),
        ("a.ARFF", ARFF.replace(",", " , ").replace("\n", "\r").rstrip()),
        ("a.arff", HEADER + '1\t0\t2.5\t"u" % note\n\n0,1,?,v w\n{2 -0.001,1 1}'),
        ("a.arff", HEADER + "{0 1,2 2.5}\n0,1,?,'v w'\n{1 1, 2 -1e-3}\n"),
        ("a.arff.gz", gzip.compress(ARFF.encode())),
        ("a.arff.bz2", bz2.compress(ARFF.encode())),
        ("a.arff.xz", lzma.compress(ARFF.encode())),
    ],
    ids=range(8),
)
def test_arff_syntax_variants(read, name, content):
    data = read(name, content)
    assert_array_equal(to_dense(data.X), [[2.5, 1, 0], [np.nan, 0, 1], [-0.001, 1, 0]])
    assert_array_equal(data.Y, [[1, 0], [0, 1], [0, 1]])
    assert (data.feature_names, data.label_names) == (["x", "c=u", "c=v w"], ["a", "b"])


def test_mulan_xml_takes_precedence_and_matches_by_name(read, tmp_path):
    content = "@relation 'r -C 1'\n@attribute x {0,1}\n@attribute 'Swainson\\'s Thrush' {0,1}\n@attribute b {1,0}\n@data\n{1 1}\n{0 1,2 0}\n"
    (tmp_path / "birds.xml").write_text(format_label_xml("b", "Swainson's Thrush"))
    data = read("birds-train.arff", content)
    assert data.label_names == ["Swainson's Thrush", "b"]
    assert_array_equal(data.Y, [[1, 1], [0, 0]])  # an omitted value is the first one declared
    (tmp_path / "other.xml").write_text(format_label_xml("b", "Wren"))
    with pytest.raises(DataError, match=r"not among the attributes: \['Wren'\]"):
        read("birds-train.arff", content, tmp_path / "other.xml")


def test_an_id_attribute_is_excluded_from_the_features(read):
    names = [f"P{i}" for i in range(30)]
    header = f"@relation r\n@attribute protein {{{','.join(names)}}}\n@attribute f {{YES, NO}}\n@attribute y {{0,1}}\n@data\n"
    data = read("a.arff", header + "P7,NO,1\nP3,YES,0\n", "y")
    assert (data.ids.tolist(), data.X.tolist()) == (["P7", "P3"], [[0], [1]])


@pytest.mark.parametrize(
    ("declared", "value", "names", "edges", "row"),
    [
        ("a,a/b,c", "a/b@c", ["a", "a/b", "c"], [[0, 1]], [1, 1, 1]),
        (
            "root/a,root/b,a/c,b/c,a/d",
            "c",
            ["a", "b", "c", "d"],
            [[0, 2], [1, 2], [0, 3]],
            [1, 1, 1, 0],
        ),
    ],
)
def test_hierarchical_attributes(read, declared, value, names, edges, row):
    data = read(
        "a.arff",
        f"@relation r\n@attribute x real\n@attribute class hierarchical {declared}\n@data\n1,{value}\n2,?\n",
    )
    assert (data.label_names, data.hierarchy) == (names, edges)
    assert_array_equal(data.Y, [row, [np.nan] * len(row)])


def test_an_unseen_child_propagates_to_its_known_parent(read):
    content = (
        "@relation r\n@attribute x real\n@attribute class hierarchical a,a/{0},c\n@data\n1,a/{0}\n"
    )
    with pytest.warns(UserWarning, match="a/z"):
        test = read("b.arff", content.format("z"), like=read("a.arff", content.format("b")))
    assert test.Y.tolist() == [[1, 0, 0]]


def test_like_applies_the_training_schema(read):
    header = "@relation r\n@attribute c {new,'v w',u}\n@attribute b {0,1}\n@attribute x real\n@attribute a {0,1}\n@data\n"
    with pytest.warns(UserWarning, match="new categories of 'c': new"):
        test = read("b.arff", header + "u,1,3,?\nnew,0,4,1\n", like=read("a.arff", ARFF))
    assert_array_equal(test.X, [[3, 1, 0], [4, 0, 0]])
    assert_array_equal(test.Y, [[np.nan, 1], [1, 0]])


def test_svmlight_keeps_the_training_base_and_width(read):
    train = read("train.svm", "0 0:1 2:5\n1,2 3:1 # note\n")
    assert to_dense(read("test.svm", "0 2:5", like=train).X).tolist() == [[0, 0, 5, 0]]
    with pytest.warns(UserWarning, match="ignored"):
        test = read("test.svm", "2,7 qid:1 9:1 2:5\n", like=train)
    assert (to_dense(test.X).tolist(), test.Y.tolist(), test.unseen_tags) == (
        [[0, 0, 5, 0]],
        [[0, 0, 1]],
        ["7"],
    )
    assert read("test.svm", "2:5\n", like=train).Y is None


@pytest.mark.parametrize("content", [XMC, XMC + "\n\n", XMC.replace("\n", "\n\n")])
def test_extreme_classification(read, content):
    data = read("a.txt", content)
    assert to_dense(data.X).tolist() == [[0, 0, 0, 1], [0, 1, 0, 0], [0.5, 0, 7, 0]]
    assert data.Y.tolist() == [[0, 0, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.arff", HEADER + "1,0,2.5\n", "line 7: the row has 3 values, not 4"),
        ("a.arff", ARFF + "1,0,2,u,5\n", "line 10: the row has more than 4"),
        ("a.arff", HEADER + "1,0,2.5x,u\n", "line 7: expected a finite number for 'x'"),
        ("a.arff", HEADER + "1,0,1e999,u\n", "line 7: expected a finite number"),
        ("a.arff", HEADER + "1,0,,u\n", "line 7: expected a finite number"),
        ("a.arff", HEADER + "1,2,0,u\n", "line 7: expected one of the values declared for 'b'"),
        ("a.arff", HEADER + "1,0,0,'v w\n", "line 7: expected a closing quote"),
        ("a.arff", HEADER + "{0 1, 2 3", "line 7: expected '}'"),
        ("a.arff", HEADER + "{99999999999999999999 1}", "line 7: .* below 4"),
        ("a.arff", HEADER + "{2 1,2 3}", "line 7: .* twice"),
        ("a.arff", HEADER + "1,0,2,u,{-5}", "line 7: expected a non-negative row weight"),
        ("a.arff", HEADER[:-6], "end of file before '@data'"),
        ("a.arff", ARFF.replace("-C 2", "-C 999"), "label count 999"),
        ("a.arff", ARFF.replace("-C 2", ""), "cannot infer the label columns.*--labels"),
        ("a.arff", ARFF.encode("utf-16"), "cannot decode as utf-8"),
        ("a.arff.gz", gzip.compress(ARFF.encode(), mtime=0)[:-9], "truncated"),
        ("a.svm", "1 2:1\n0 99999999999999:1\n", "line 2: expected a feature index below"),
        ("a.svm", "1 2:1 2:3\n", "line 1: duplicate feature index 2"),
        ("a.svm", "1 2:1\n0.5 2:1\n", "line 2: the label 0.5"),
        ("a.svm", "1 2:\n", "line 1: expected a finite number"),
        ("a.txt", XMC.replace("3 4 3", "99999999999999 4 3"), "line 1: the header declares"),
        ("a.txt", XMC.replace("3 4 3", "3 99999999999999 3"), "line 1: the limits are"),
        ("a.txt", XMC.replace("3 4 3", "3 3 3"), "line 2: expected a feature index below 3"),
        ("a.txt", XMC.replace("3 4 3", "3 4 2"), "line 3: the label 2"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_errors_report_their_location(read, name, content, message):
    with pytest.raises(DataError, match=message):
        read(name, content)


def format_dataset(kind, X, Y):
    rows, (width, count) = list(zip(X.tolist(), Y.tolist(), strict=True)), (X.shape[1], Y.shape[1])
    if kind in ("xmc", "svm"):
        lines = [
            ",".join(map(str, np.flatnonzero(y))) + "".join(f" {j}:{v!r}" for j, v in enumerate(x))
            for x, y in rows
        ]
        return "\n".join([f"{len(X)} {width} {count}"] * (kind == "xmc") + lines)
    names = [f"c{j}" for j in range(width + count)]
    lines = [",".join(map(repr, x + y)) for x, y in rows]
    if kind == "csv":
        return "\n".join([",".join(names), *lines])
    if kind == "sparse.arff":
        lines = [
            "{" + ",".join(f"{j} {v!r}" for j, v in enumerate(x + y) if v) + "}" for x, y in rows
        ]
    return "\n".join(
        ["@relation r", *(f"@attribute {name} numeric" for name in names), "@data", *lines]
    )


@reusing_files
@pytest.mark.parametrize("kind", ["arff", "sparse.arff", "svm", "xmc", "csv"])
@given(st.data(), st.integers(1, 6), st.integers(1, 6), st.integers(2, 4))
def test_round_trips(read, kind, data, rows, width, count):
    X = data.draw(
        arrays(float, (rows, width), elements=st.floats(allow_nan=False, allow_infinity=False))
    )
    Y = data.draw(arrays(int, (rows, count), elements=st.integers(0, 1)))
    Y[0, [0, -1]] = 1
    result = read(
        f"a.{kind}", format_dataset(kind, X, Y), *([] if kind in ("xmc", "svm") else [-count])
    )
    assert_array_equal(to_dense(result.X), X)
    assert_array_equal(result.Y, Y)


def test_float_parsing_matches_python(read):
    random = np.random.default_rng(0)
    values = random.standard_normal(20_000) * 10.0 ** random.integers(-6, 12, 20_000)
    texts = [f"{value:.{digits}g}" for value in values for digits in (7, 16, 17, 18, 20)]
    texts += [
        "9007199254740993",
        "4503599627370496.5",
        "4503599627370497.5",
        ".5",
        "5.",
        "+0.000000000000000000001",
    ]
    data = read("a.svm", "".join(f"0 0:{text}\n" for text in texts))  # several chunks
    assert data.X[:, 0].tolist() == list(map(float, texts))


@settings(reusing_files, max_examples=300)
@given(
    st.sampled_from(
        [("a.arff", ARFF), ("a.xmc", XMC), ("a.svm", XMC[6:]), ("a.csv", "x,a,b\n1,0,1\n2,1,0\n")]
    ),
    st.data(),
)
def test_corrupt_files_are_parsed_or_rejected(read, sample, data):
    name, content = sample[0], bytearray(sample[1].encode())
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.sampled_from([0, 1, 3, 999]))] = data.draw(
            st.lists(st.sampled_from(b"\0\n\xff {}'\"\\,:?%#-.e9"), max_size=3)
        )
    with (
        contextlib.suppress(DataError),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        result = read(name, bytes(content), *([["a", "b"]] if name == "a.csv" else []))
        assert result.Y is None or result.Y.shape[0] == result.X.shape[0] > 0


def test_zstandard_file_is_read_and_a_corrupt_one_is_rejected(tmp_path):
    path = tmp_path / "a.jsonl.zst"
    content = zstd.compress(
        b'{"text": "rye bread", "tags": ["bake"]}\n{"text": "tea", "tags": ["drink"]}\n'
    )
    path.write_bytes(content)
    assert read_dataset(path).label_names == ["bake", "drink"]
    for corrupt in content[:-5], content[5:]:
        path.write_bytes(corrupt)
        with pytest.raises(ValueError, match="corrupt or truncated"):
            read_dataset(path)
