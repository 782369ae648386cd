"""CSV as people save it gives the clean file's result, or a message that names the cause."""

import pytest

from sparsejit.converter.ir import FLOAT64, INT64, STRING, Spec
from tests.cli import models

CLEAN = 'id,price,name,pair,clicks\n1,1234.5,Zoë,"[1, 2]",[7]\n2,0.25,"a, b","[3, 4]",\n'
WANT = [
    {"id": 1, "price": [1234.5], "name": "Zoë", "pair": [1, 2]}
    | {"clicks": {"indices": [[0]], "values": [7]}},
    {"id": 2, "price": [0.25], "name": "a, b", "pair": [3, 4]}
    | {"clicks": {"indices": [], "values": []}},
]
SEMICOLONS = "id;price;name;pair;clicks\n1;1234.5;Zoë;[1, 2];7\n2;0.25;a, b;[3, 4];\n"
MESSY = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "decimal commas": SEMICOLONS.replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n \n"),
    "title": "sep=;\nPrices; by name\n\n" + SEMICOLONS,
    "typed header": CLEAN.replace("id,price,name", " ID ,Price,NAME "),
    "padded": SEMICOLONS.replace(";", " ; "),
    "spaces before quotes": 'id, price, name, pair, clicks\n1, 1234.5, Zoë, "[1, 2]", [7]\n'
    '2, 0.25, "a, b", "[3, 4]",\n',
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "index column": "," + CLEAN.replace("\n", "\n0,", 2),
    "joined": CLEAN.replace("\n2", "\nid,price,name,pair,clicks\n2"),
}


@pytest.mark.parametrize("name", MESSY)
def test_messy_files(score, echo, name):
    assert score(echo, "a.csv", MESSY[name]).rows() == WANT


def test_another_encoding_must_be_named(score, echo):
    assert "--encoding" in score(echo, "a.csv", CLEAN.encode("cp1252")).error()
    assert score(echo, "a.csv", CLEAN.encode("cp1252"), "--encoding", "cp1252").rows() == WANT


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "a.csv is empty"),
        (CLEAN.partition("\n")[2], "no header"),
        (CLEAN.replace("price", "prize"), "no column 'price' (did you mean 'prize'?)"),
        (CLEAN.replace("clicks", "ID"), "'id' is given more than once"),
        (CLEAN + "3,1\n", "record 3 (line 4) of a.csv: the header has 5 cells, but it has 2"),
        (CLEAN.replace('"a, b"', "a, b").rstrip() + "1", "the header has 5 cells, but it has 6"),
        (CLEAN + '3,1,"open,[],[]\n', "record 3 (line 4) of a.csv: a quote"),
        (CLEAN.replace("0.25", ""), "record 2 (line 3) of a.csv: there is no value for 'price'"),
        (CLEAN.replace("0.25", "$5"), "column 'price': '$5' is not a number"),
        (CLEAN.replace("[7]", "7 8"), "--list-separator"),
        (CLEAN.replace("[7]", "[7 8]"), "not a JSON list"),
        (
            CLEAN.replace("[3, 4]", "[3]"),
            "record 2 (line 3) of a.csv: input 'pair' must have shape",
        ),
    ],
    ids=range(12),
)
def test_bad_files(score, echo, contents, message):
    assert message in score(echo, "a.csv", contents).error()


@pytest.fixture
def column(score, tmp_path):
    def read(spec, cells, *options):
        text = "x\n" + "".join('"' + cell.replace('"', '""') + '"\n' for cell in cells)
        return score(models.identity(tmp_path, spec), "a.csv", text, *options)

    return read


@pytest.mark.parametrize(
    ("dtype", "cells", "options", "want"),
    [
        (
            FLOAT64,
            ["1.234", "-1e3", ".5", " 2 ", "-inf"],
            [],
            [1.234, -1000, 0.5, 2, -float("inf")],
        ),
        (FLOAT64, ["0,125", "1,234", "1.234"], [], [0.125, 1.234, 1234]),
        (FLOAT64, ["1,234.5", "1,234"], [], [1234.5, 1234]),
        (FLOAT64, ["1,234"], ["--decimal", ","], [1.234]),
        (FLOAT64, ["1,234"], ["--decimal", "."], [1234]),
        (INT64, ["9007199254740993.0", "007", "TRUE"], [], [9007199254740993, 7, 1]),
        (INT64, ["9007199254740992.00"], [], [9007199254740992]),
        (STRING, ["007", "NA", " a", "[1]", "", "x"], [], ["007", "NA", " a", "[1]", "", "x"]),
    ],
)
def test_cells(column, dtype, cells, options, want):
    assert [row["y"] for row in column(Spec(dtype, (None,)), cells, *options).rows()] == want


@pytest.mark.parametrize(
    ("dtype", "cells", "message"),
    [
        (FLOAT64, ["1,234"], "'1,234' can be read two ways"),
        (FLOAT64, ["1.234", "0,5"], "'1.234' can be read two ways"),
        (FLOAT64, ["0.5", "0,5"], "decimal mark '.'"),
        (FLOAT64, ["1_000"], "not a number"),
        (FLOAT64, ["1e999"], "too large"),
        (INT64, ["1.000"], "two ways"),
        (INT64, ["2.5"], "not a whole number"),
        (INT64, ["1.23457E+11"], "lost digits"),
        (INT64, [str(2**63)], "int64"),
    ],
)
def test_cells_in_doubt(column, dtype, cells, message):
    assert message in column(Spec(dtype, (None,)), cells).error()


def test_lists_of_strings(column):
    def values(outcome):
        return [row["y"]["values"] for row in outcome.rows()]

    spec = Spec(STRING, (None, None), sparse=True)
    outcome = column(spec, ['["a", "b"]', "['a', 'b']", "a", "", "a|b"])
    assert values(outcome) == [["a", "b"], ["a", "b"], ["a"], [], ["a|b"]]
    assert "'a|b' in column 'x' is taken as one value" in outcome.err
    assert values(column(spec, ["a|b", "c"], "--list-separator", "|")) == [["a", "b"], ["c"]]
    assert "not a JSON list" in column(spec, ["['a' 'b']"]).error()


def test_an_empty_cell_is_a_missing_feature(score, shop):
    outcome = score(shop, "a.csv", "item,Age,Home City,tag\n4,,,x\n8,NA,Oslo,x\n")
    assert [(r["price"], r["age"], r["city"]) for r in outcome.rows()] == [
        (1, -1, "?"),
        (2, -1, "Oslo"),
    ]
    assert "does not read 'tag' (did you mean 'tags'?)" in outcome.err
    assert "no column for 'tags'" in outcome.err
