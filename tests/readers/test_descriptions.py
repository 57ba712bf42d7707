"""Label description files."""

import gzip
import lzma
import os
import threading

import pytest

from fastmll.readers import DataError
from fastmll.readers.descriptions import read_descriptions

OBO = r"""format-version: 1.2

[Term]
id: GO:1
name: cell growth ! a comment
alt_id: GO:9
def: "A definition." []
synonym: "growth of \"cells\"" EXACT [GOC:a]
synonym: "cell growth" EXACT []
synonym: "expansion" RELATED []
synonym: "an \"x\" EXACT copy" NARROW []
is_a: GO:7

[Term]
id: GO:2
name: obsolete binding
is_obsolete: true

[Term]
id: GO:3
name: 1\,2-diol binding

[Term]
id: GO:4

[Typedef]
id: part_of
name: part of
"""


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="labels.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_descriptions(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("template", ["<http://x.org/{}>", "http://x.org/{}"])
def test_annif_tsv_keeps_quotes_and_ignores_notations(read_content, template):
    suffixes = ["\tName\t00.1", '\t"Titanic", ship', '\t"open\t', "", "\t\t00.2", '\t"quoted"']
    lines = [template.format(index) + suffix for index, suffix in enumerate(suffixes)]
    assert read_content("\n".join(lines)) == {
        "http://x.org/0": ["Name"],
        "http://x.org/1": ['"Titanic", ship'],
        "http://x.org/2": ['"open'],
        "http://x.org/5": ['"quoted"'],
    }


@pytest.mark.parametrize(
    "content",
    [
        "uri,notation,label_en,label_fi,label_sv\n<x:1>,00.1,cat,kissa,cat\nx:2,00.2,,,\n",
        "label_en,uri,label_fi,comment\ncat,x:1,kissa,unused\n",
    ],
)
def test_annif_csv_has_one_text_per_language(read_content, content):
    assert read_content(content) == {"x:1": ["cat", "kissa"]}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "header",
    ["", "label,description", "ID,Name,Synonyms", "tag,text", "genre,Label name", ",title"],
)
def test_table_with_optional_header(read_content, delimiter, header):
    lines = [header, ",", "007,spy,agent", "", " NA , Namibia ,", "1.10,version", "007,agent,Bond"]
    assert read_content("\ufeff" + "\r\n".join(lines).replace(",", delimiter)) == {
        "007": ["spy", "agent", "Bond"],
        "NA": ["Namibia"],
        "1.10": ["version"],
    }


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;x, y, z\nb;u, v\n", {"a": ["x, y, z"], "b": ["u, v"]}),
        ("a,x; y\nb,u; v\n", {"a": ["x; y"], "b": ["u; v"]}),
        ("a, b;x\nc;y\n", {"a, b": ["x"], "c": ["y"]}),
        ("a, b\tx; y\n", {"a, b": ["x; y"]}),
        ('"a;b","x, ""y""\nz"\n', {"a;b": ['x, "y"\nz']}),
        ('a,"x\ny; z\nu; v"\n', {"a": ["x\ny; z\nu; v"]}),
        ('"id"\t"name"\n"a"\t"x ""y"""\n', {"a": ['x "y"']}),
        ('a\t"Heimat" films\n', {"a": ['"Heimat" films']}),
        ('a\t"open\nb\t12"\n', {"a": ['"open'], "b": ['12"']}),
        ("id\tname\tsynonym\nGO:1\tx\ty\n", {"GO:1": ["x", "y"]}),
        ("uri\tlabel\tnotation\n<x:1>\tx\t00.1\n", {"x:1": ["x"]}),
        (",label,description\n0,a,x\n", {"a": ["x"]}),
        ("My labels,\nlabel,description\na,x\nb,\n", {"a": ["x"]}),
        ("label,description\ncode,text\n", {"code": ["text"]}),
        ("ICD10,description\nA00,cholera\n", {"A00": ["cholera"]}),
        ("V1,V2\na,x\n", {"a": ["x"]}),
        ("0,1\na,x\n", {"a": ["x"]}),
        ("<x:1>\tx\t00.1\t\n", {"x:1": ["x"]}),
        ("17,Text\n18,Image\n", {"17": ["Text"], "18": ["Image"]}),
    ],
)
def test_table_variants(read_content, content, expected):
    assert read_content(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nsport\nart\n", ", line 2: expected a label and a description, but found a single col"),
        ("a,x\nb;y\n", ", line 2: expected a label and a description"),
        ("a,x\n,y\n", ", line 2: the label in column 1 is empty"),
        ('a,x\nb,"y\nc,z\n', ", line 2: unterminated quote"),
        ("ID;Bezeichnung\na;x\n", ", line 1: ambiguous header: 'ID'"),
        ("Nummer;Bezeichnung\n1;x\n2;y\n", ", line 1: ambiguous header: 'Nummer'"),
        ("label,description\n", ": the file has no label descriptions"),
        ("", ": the file has no label descriptions"),
        (b"a,caf\xe9\n", ": cannot decode as utf-8"),
        ("[Term]\nname: x\n", ", line 2: invalid OBO file"),
    ],
)
def test_invalid_content_is_rejected(read_content, content, message):
    with pytest.raises(DataError, match=r"labels\.txt" + message):
        read_content(content)


def test_skos_is_rejected(read_content):
    with pytest.raises(DataError, match=r"unsupported file type \.ttl"):
        read_content("<x:1> a skos:Concept ;\n", "vocabulary.ttl")


@pytest.mark.parametrize("name", ["go.obo", "go.txt"])
def test_obo_gives_names_and_exact_synonyms(read_content, name):
    assert read_content(OBO, name) == {
        "GO:1": ["cell growth", 'growth of "cells"'],
        "GO:3": ["1,2-diol binding"],
    }


def test_compressed_file_with_byte_order_mark(read_content):
    content = gzip.compress("a,café\n".encode("utf-8-sig"))
    assert read_content(content, "labels.csv.gz") == {"a": ["café"]}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["a,x\n"], daemon=True).start()
    assert read_descriptions(pipe) == {"a": ["x"]}


def test_tibsid_vocabulary(public_data):
    path = public_data / "text" / "tibsid-en" / "names.tsv.xz"
    rows = [line.split("\t") for line in lzma.decompress(path.read_bytes()).decode().splitlines()]
    assert len(rows) == 24_931
    assert read_descriptions(path) == {label: [name] for label, name in rows}
