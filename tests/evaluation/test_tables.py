import csv
import re

from markdown_it import MarkdownIt

from rensou.evaluation.significance import MetricValue
from rensou.evaluation.tables import Column, ResultTable, format_latex, format_markdown, write_table

MARKUP = "=1+1 | <b>a</b> *b* _c_ `d` [e](f) &amp; \\ ~~g~~ 雪"
TABLE = ResultTable(
    MARKUP,
    [Column(MARKUP), Column("score", 2), Column("pairs", 0)],
    [[MARKUP, MetricValue(-0.5, -0.754, 0.25), 1200], ["two\nlines", None, 3]],
    MARKUP,
)


def test_markdown_renders_text_literally():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(format_markdown(TABLE))
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert ["".join(child.content for child in children) for children in inlines] == [
        *(MARKUP, MARKUP, "score", "pairs"),
        *(MARKUP, "-0.50 [-0.75, 0.25]", "1,200"),
        *("two lines", "-", "3", MARKUP),
    ]
    assert {child.type for children in inlines[1:] for child in children} == {"text"}


def test_csv_escapes_formulas_and_keeps_numbers_exact(tmp_path):
    paths = write_table(TABLE, tmp_path / "tables", "table")
    assert [path.name for path in paths] == ["table.md", "table.csv", "table.tex"]
    with paths[1].open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            [f"'{MARKUP}", "score", "score low", "score high", "pairs"],
            [f"'{MARKUP}", "-0.5", "-0.754", "0.25", "1200"],
            ["two\nlines", "", "", "", "3"],
        ]


def test_small_p_value_is_not_rounded_to_zero():
    table = ResultTable("t", [Column("p", 4)], [[1e-9], [0.0002]])
    assert table.format_cells()[1:] == [["<0.0001"], ["0.0002"]] and "$<$0.0001" in format_latex(table)


def test_latex_escapes_special_characters():
    text = format_latex(ResultTable("100%", [Column("a_b"), Column("x", 1)], [[r"[1] \emph{a} & $x^2$ #~", -1.0]]))
    assert re.search(r"\\midrule\n(.*)\n", text)[1] == (
        r"{[}1{]} \textbackslash{}emph\{a\} \& \$x\textasciicircum{}2\$ \#\textasciitilde{} & $-$1.0 \\"
    )
    assert r"\caption{100\%.}" in text and r"a\_b & x \\" in text
