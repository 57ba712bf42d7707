"""Every form of labels that annotation tools and spreadsheets export."""

import json

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

import fastmll
from fastmll import read_dataset
from fastmll.readers import DataError

from .helpers import format_csv, format_json_lines, list_tags

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*Unused. topic")
TEXTS = ["refund my order", "late parcel", "refund the late parcel"]
TAGS = [["billing"], ["delivery"], ["billing", "delivery"]]
NAMES = TAGS[2]
NAN = np.nan


def make_json(field, convert, **fields):
    return format_json_lines(
        *(
            {"text": text, field: convert(tags)} | fields
            for text, tags in zip(TEXTS, TAGS, strict=True)
        )
    )


def make_csv(convert, name="tags"):
    return format_csv(["text", name], *zip(TEXTS, map(convert, TAGS), strict=True))


def make_scores(tags):
    return {name: float(name in tags) for name in NAMES}


def make_choices(tags):
    return {"choices": tags} if tags[1:] else tags[0]


def make_task(number, text, *annotations):
    results = [
        [{"from_name": "topic", "type": "choices", "value": {"choices": tags}}]
        for tags in annotations
    ]
    return {
        "id": number,
        "annotations": [{"result": result, "was_cancelled": False} for result in results],
        "data": {"text": text},
    }


FORMS = {
    "lists": ("a.jsonl", make_json("tags", list), {}),
    "spaCy": ("a.jsonl", make_json("cats", make_scores), {}),
    "spaCy by name": ("a.jsonl", make_json("cats", make_scores), {"labels": "cats"}),
    "positive scores only": ("a.jsonl", make_json("labels", lambda tags: dict.fromkeys(tags, True)), {}),
    "Python dict in CSV": ("a.csv", make_csv(lambda tags: str(make_scores(tags))), {}),
    "names with values": ("a.csv", make_csv(lambda tags: ";".join(f"{name}-{name in tags:d}" for name in NAMES)), {}),
    "Annif objects": ("a.jsonl", make_json("subjects", lambda tags: [{"uri": tag, "label": "x"} for tag in tags]), {}),
    "Label Studio CSV": ("a.csv", make_csv(lambda tags: json.dumps(make_choices(tags)).strip('"'), "topic"), {"labels": "topic"}),
    "Label Studio JSON-MIN": ("a.json", f"[{make_json('topic', make_choices).strip().replace('\n', ',')}]", {"labels": "topic"}),
    "Label Studio JSON": ("a.json", json.dumps([make_task(i, TEXTS[i], ["old"], TAGS[i]) for i in range(3)], indent=1), {}),
    "Prodigy choices": ("a.jsonl", make_json("accept", list, answer="accept"), {}),
    "tag columns": ("a.csv", format_csv(["text", "tag_1", "tag_2"], *([text, *tags, ""][:3] for text, tags in zip(TEXTS, TAGS, strict=True))), {"tags": "tag_*"}),
    "tag columns with NA": ("a.csv", format_csv(["text", "tag", "tag"], *([text, *tags, "NA"][:3] for text, tags in zip(TEXTS, TAGS, strict=True))), {"labels": "tag"}),
    "fastText without spaces": ("a.txt", "".join(f"__label__{'__label__'.join(tags)} {text}\n" for text, tags in zip(TEXTS, TAGS, strict=True)), {}),
    "fastText with commas": ("a.txt", "".join(f"__label__{', __label__'.join(tags)}, {text}\n" for text, tags in zip(TEXTS, TAGS, strict=True)), {}),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_dataset_in_training_and_later(read, form):
    name, content, options = FORMS[form]
    train = read(name, content, **options)
    for data in train, read(name, content, like=train):
        assert (data.X.to_dict("list"), data.label_names) == ({"text": TEXTS}, NAMES)
        assert data.Y.tolist() == [[1, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", make_json("labels", lambda tags: [int(name in tags) for name in NAMES])),
        ("a.jsonl", make_json("labels", lambda tags: [name in tags for name in NAMES])),
        ("a.jsonl", make_json("labels", lambda tags: [f"{name in tags:d}" for name in NAMES])),
        ("a.csv", make_csv(lambda tags: [int(name in tags) for name in NAMES], "labels")),
        ("a.csv", make_csv(lambda tags: np.isin(NAMES, tags).astype(float), "labels")),
        (
            "a.csv",
            make_csv(lambda tags: ", ".join(f"{name in tags:d}" for name in NAMES), "labels"),
        ),
        ("a.csv", make_csv(lambda tags: " ".join(f"{name in tags:d}" for name in NAMES), "labels")),
    ],
    ids=range(7),
)
def test_multi_hot_lists(read, name, content):
    train = read(name, content)
    for data in train, read(name, content, like=train):
        assert (data.label_names, data.Y.tolist()) == (
            ["labels[0]", "labels[1]"],
            [[1, 0], [0, 1], [1, 1]],
        )


@pytest.mark.parametrize(
    ("name", "template", "options"),
    [
        ("a.csv", "{},{}\n", {"labels": "subject_uris", "text": "text"}),
        ("a.csv", "{},{}\n", {}),
        ("a.tsv", "{}\t{}\n", {"format": "annif"}),
        ("a.tsv", "{}\t{}\n", {}),
    ],
)
def test_annif_uris_without_brackets(read, name, template, options):
    uris = [[f"http://example.org/{tag}" for tag in tags] for tags in TAGS]
    content = "".join(map(template.format, TEXTS, map(" ".join, uris), strict=True))
    assert (
        list_tags(read(name, "text,subject_uris\n" * (name == "a.csv") + content, **options))
        == uris
    )


def test_json_tags_are_not_parsed_again(read):
    tags = [["valentine's", "\U0001f339"], ["the '60s' 'hits'", "a;b"], ["[x]"]]
    data = read(
        "a.jsonl",
        format_json_lines(
            *({"text": text, "tags": row} for text, row in zip(TEXTS, tags, strict=True))
        ),
    )
    assert list_tags(data) == list(map(sorted, tags))
    content = format_csv(["text", "tags"], *zip(TEXTS, map(json.dumps, tags), strict=True))
    assert list_tags(read("a.csv", content)) == list(map(sorted, tags))


def test_a_label_absent_from_the_scores_is_unknown(read):
    scores = [{"a": 1, "b": 0}, {"a": 0.25}, {"b": True, "a": None}]
    content = format_json_lines(
        *({"text": text, "cats": row} for text, row in zip(TEXTS, scores, strict=True))
    )
    assert_array_equal(read("a.jsonl", content).Y, [[1, 0], [0.25, NAN], [NAN, 1]])
    assert_array_equal(
        read("a.jsonl", content, missing_labels="negative").Y, [[1, 0], [0.25, 0], [0, 1]]
    )
    with pytest.raises(DataError, match=r"line 2: the value 25\.0 of 'a' is not a label"):
        read("a.jsonl", content.replace("0.25", "25"))


def test_prodigy_binary_records_are_merged_by_text(read):
    answers = [(0, "billing", "accept"), (1, "billing", "reject"), (0, "delivery", "reject"), (1, "delivery", "accept"), (2, "billing", "accept"), (2, "delivery", "ignore")]  # fmt: skip
    content = format_json_lines(
        *({"text": TEXTS[row], "label": label, "answer": answer} for row, label, answer in answers)
    )
    train = read("a.jsonl", content)
    for data in train, read("a.jsonl", content, like=train):
        assert (data.X.to_dict("list"), data.label_names) == ({"text": TEXTS}, NAMES)
        assert_array_equal(data.Y, [[1, 0], [0, 1], [1, NAN]])


def test_records_without_an_accepted_annotation_are_unknown(read):
    records = [
        {"text": text, "accept": tags, "answer": answer}
        for text, tags, answer in zip(
            TEXTS, [["a"], ["b"], []], ["accept", "reject", "accept"], strict=True
        )
    ]
    assert list_tags(read("a.jsonl", format_json_lines(*records))) == [["a"], None, []]
    data = read(
        "a.json",
        json.dumps(
            [make_task(7, TEXTS[0], ["a"]), make_task(8, TEXTS[1]), make_task(9, TEXTS[2], [])]
        ),
    )
    assert (list_tags(data), data.ids.tolist()) == ([["a"], None, []], ["7", "8", "9"])


@pytest.mark.parametrize(
    "wrap", [lambda feature: {"feature": feature, "_type": "List"}, lambda feature: [feature], None]
)
def test_hugging_face_class_names(tmp_path, wrap):
    names = ["delivery", "billing", "account"]
    feature = {"names": names, "_type": "ClassLabel"}
    metadata = {
        "huggingface": json.dumps(
            {"info": {"features": {"labels": wrap(feature) if wrap else feature}}}
        )
    }
    codes = [[1], [0, 1], [-1]] if wrap else [1, 0, -1]
    parquet.write_table(
        pa.table({"text": TEXTS, "labels": codes}, metadata=metadata),
        path := tmp_path / "a.parquet",
    )
    data = read_dataset(path)
    assert data.label_names == names
    assert list_tags(data) == [["billing"], names[: 2 if wrap else 1], None]
    parquet.write_table(parquet.read_table(path)[:2], path)
    like = fastmll.MultiLabelClassifier(n_members=1).fit(TEXTS, [[0], [1], [2]])
    assert read_dataset(path, like=like).label_names == ["0", "1", "2"]
    assert read_dataset(path, like=like).Y[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("mark", ["1", "x", "TRUE", "✓"])
def test_empty_cells_are_negative_if_no_label_is_zero(read, mark):
    content = format_csv(
        ["text", "a", "b"], *zip(TEXTS, [mark, "", ""], ["", mark, ""], strict=True)
    )
    with pytest.warns(UserWarning, match="read as negative"):
        train = read("a.csv", content, -2)
    assert (
        train.Y.tolist()
        == read("a.csv", content, like=train).Y.tolist()
        == [[1, 0], [0, 1], [0, 0]]
    )


@pytest.mark.parametrize(("meaning", "value"), [("negative", 0), ("unknown", NAN)])
def test_missing_labels_gives_the_meaning_of_minus_one_and_of_empty_cells(
    read, tmp_path, meaning, value
):
    content = format_csv(["text", "a", "b"], *zip(TEXTS, [1, 0, -1], [0, "", 1], strict=True))
    with pytest.raises(DataError, match=r"line 4: -1 in the column 'a' .*--missing-labels"):
        read("a.csv", content, -2)
    fastmll.MultiLabelClassifier(n_members=1).fit(
        train := read("a.csv", content, -2, missing_labels=meaning)
    ).save(tmp_path / "model")
    for data in train, read("a.csv", content, like=fastmll.load_model(tmp_path / "model")):
        assert_array_equal(data.Y, [[1, 0], [0, value], [value, 1]])


def test_a_rare_comma_is_part_of_its_tag(read):
    tag = "extract, transform and load"
    content = format_csv(["text", "label"], *zip(TEXTS, ["python", "sql", tag], strict=True))
    with pytest.warns(UserWarning, match="read as one tag.*--separator"):
        train = read("a.csv", content)
    assert train.label_names == [tag, "python", "sql"]
    assert list_tags(read("a.csv", content, like=train))[2] == [tag]
    assert list_tags(read("a.csv", content, separator=","))[2] == ["extract", "transform and load"]


def test_tags_joined_by_underscores_require_a_separator(read):
    content = make_csv("_".join)
    with pytest.raises(
        DataError, match=r"'billing_delivery' could be one tag or several.*--separator"
    ):
        read("a.csv", content)
    assert list_tags(read("a.csv", content, separator="_")) == TAGS
    intents = ["card", "fee", "card_fee", "card_arrival", "lost_card", "top_up"]
    assert read(
        "a.csv", format_csv(["text", "tags"], *enumerate(intents)), text="text"
    ).label_names == sorted(intents)


@pytest.mark.parametrize("index", [[], [""]])
def test_a_long_table_of_texts_is_merged(read, index):
    pairs = [
        (text, tag) for tag in NAMES for text, tags in zip(TEXTS, TAGS, strict=True) if tag in tags
    ]
    content = format_csv(
        [*index, "text", "label"], *([i] * len(index) + list(pair) for i, pair in enumerate(pairs))
    )
    with pytest.warns(UserWarning, match="1 rows repeat a sample.*They are merged"):
        data = read("a.csv", content)
    assert dict(zip(data.X["text"], list_tags(data), strict=True)) == dict(
        zip(TEXTS, TAGS, strict=True)
    )
    assert len(data.X) == 3
    assert (
        len(read("a.csv", content, long_format=False).X)
        == len(read("a.csv", content, groups="label", tags="label").X)
        == 4
    )


def test_a_long_table_of_numbers_is_merged_by_id(read):
    with pytest.warns(UserWarning, match="They are merged"):
        data = read("a.csv", "id,x,t\n7,0.5,a\n8,0.5,b\n7,0.5,b\n8,0.9,a\n", "t")
    assert (data.ids.tolist(), data.X.tolist()) == (["7", "8", "8"], [[0.5], [0.5], [0.9]])
    assert list_tags(data) == [["a", "b"], ["b"], ["a"]]


def test_noisy_duplicates_stay_separate_samples(read):
    rows = [(f"text {i}", "ab"[i % 2]) for i in range(200)]
    train = read("a.csv", format_csv(["text", "label"], *rows, ("text 0", "b")))
    assert len(train.X) == 201
    with pytest.warns(UserWarning, match="To merge them, pass long_format=True"):
        assert (
            len(read("a.csv", format_csv(["text", "label"], *rows[:5] * 2, ("text 0", "b"))).X)
            == 11
        )
    assert len(read("b.csv", "text,label\nsame,a\nsame,b\n", like=train).X) == 2
    assert len(read("b.csv", "text,label\nsame,a\nsame,b\n", like=train, long_format=True).X) == 1


@pytest.mark.parametrize(
    "convert", [str, lambda row: str(np.array(row)), lambda row: list(map(str, row))]
)
def test_fit_rejects_multi_hot_rows_of_strings(convert):
    y = list(map(convert, [[1, 0, 0], [0, 0, 0], [1, 1, 0]]))
    with pytest.raises(ValueError, match="strings"):
        fastmll.MultiLabelClassifier().fit(TEXTS, y)


@pytest.mark.parametrize(
    ("name", "template"), [("a.csv", "1.5,{}\n"), ("a.jsonl", '{{"x": 1.5, "tags": [{}]}}\n')]
)
def test_a_test_row_with_the_tags_0_and_1_is_not_multi_hot(read, name, template):
    header, both = ("x,tags\n", "0;1") if name == "a.csv" else ("", "0,1")
    train = read(name, header + "".join(map(template.format, [both, 1, 0])))
    assert read(name, header + template.format(both), like=train).Y.tolist() == [[1, 1]]


def test_names_with_values_follow_the_training_file(read):
    train = read("a.csv", "x,tags\n1,a-1;b-0\n2,a-0;b-1\n")
    assert read("b.csv", "x,tags\n1,a-1;b-1\n", like=train).Y.tolist() == [[1, 1]]
    plain = read("a.csv", "x,tags\n1,a-1;b-0\n2,a-0\n3,b-1\n")
    assert list_tags(read("b.csv", "x,tags\n1,a-1;b-0\n2,a-0;b-1\n", like=plain)) == [
        ["a-1", "b-0"],
        ["a-0", "b-1"],
    ]
    content = "x,tags\n1,a-1;b-0\n2,a-2;b-1\n"
    with pytest.raises(DataError, match=r"line 3: the value 2 of 'a' .*--missing-labels"):
        read("a.csv", content)
    assert_array_equal(read("a.csv", content, missing_labels="unknown").Y, [[1, 0], [NAN, 1]])


def test_missing_labels_applies_to_tags(read):
    content = "x,tags\n1,a\n2,\n3,?\n"
    for meaning, tags in ("unknown", None), ("negative", []):
        train = read("a.csv", content, missing_labels=meaning)
        assert (
            list_tags(train) == list_tags(read("a.csv", content, like=train)) == [["a"], tags, tags]
        )


def test_words_for_missing_values_can_be_tags(read):
    content = "x,tags\n1,java\n2,null\n3,?\n"
    with pytest.warns(UserWarning, match="--categorical.*null"):
        assert list_tags(read("a.csv", content)) == [["java"], None, None]
    assert list_tags(read("a.csv", content, categorical="tags")) == [["java"], ["null"], None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["billing#refund", "app"], [["billing", "refund"], ["app"]]),
        (["math.CO cs.CG", "hep-th"], [["cs.CG", "math.CO"], ["hep-th"]]),
        (["16 0", "7"], [["0", "16"], ["7"]]),
        (["c#", "http://x.org/a#b"], [["c#"], ["http://x.org/a#b"]]),
        (
            ["Service (staff, wait), Price", "Price"],
            [["Price", "Service (staff, wait)"], ["Price"]],
        ),
        (
            ["Billing, refunds", '{"choices": ["App", "Billing, refunds"]}'],
            [["Billing, refunds"], ["App", "Billing, refunds"]],
        ),
        (["[{'id': 18, 'name': 'Drama'}]", "[]"], [["Drama"], []]),
    ],
    ids=range(7),
)
def test_tag_cells_of_common_exports(read, cells, expected):
    assert list_tags(read("a.csv", format_csv(["x", "tags"], *enumerate(cells)))) == expected


def test_different_phrases_in_most_rows_require_a_separator(read):
    cells = [f"baking word{i} other{i}" for i in range(12)]
    with pytest.raises(DataError, match="one tag or several"):
        read("a.csv", format_csv(["x", "tags"], *enumerate(cells)))


def test_label_studio_controls(read):
    def make_result(control, **value):
        return {"from_name": control, "value": value}

    results = [
        [make_result("urgent", choices=["Yes"]), make_result("spam", choices=["No"])],
        [make_result("topic", taxonomy=[["food", "bread"]])],
        [make_result("stars", rating=4)],
    ]
    tasks = [
        {"data": {"text": text}, "annotations": [{"result": result}]}
        for text, result in zip(TEXTS, results, strict=True)
    ]
    with pytest.warns(UserWarning, match="Unused"):
        assert list_tags(read("a.json", json.dumps(tasks))) == [["urgent"], ["food/bread"], None]


def test_an_answer_column_outside_prodigy_is_ordinary(read):
    content = "x,answer,label\n1,accept,a\n2,reject,b\n3,reject,a\n"
    assert list_tags(read("a.csv", content, ignore="answer")) == [["a"], ["b"], ["a"]]
    data = read("a.csv", content.replace("label", "topic"), "topic")
    assert (data.schema.features, list_tags(data)) == (["x", "answer"], [["a"], ["b"], ["a"]])


def test_rows_with_distinct_ids_or_empty_texts_are_not_merged(read):
    assert len(read("a.csv", "id,text,label\nq,same,a\nr,same,b\n").X) == 2
    assert len(read("a.csv", "text,label\nx,a\n,a\n,b\n,c\n").X) == 4
    assert len(read("a.csv", "id,x,label\n1,0,a\n2,0,b\n", long_format=True).X) == 2


def test_a_test_file_is_merged_if_the_training_file_was(read):
    content = format_csv(
        ["text", "label"], ("same", "a"), ("same", "b"), *((f"text {i}", "a") for i in range(300))
    )
    assert len(read("a.csv", content, like=read("a.csv", content, long_format=True)).X) == 301
