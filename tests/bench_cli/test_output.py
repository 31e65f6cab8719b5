import csv
import io

import pytest

from bench_cli.output import print_csv


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("\x1b[31mred\x1b[0m", "red"),
        ("\x1b]0;title\x07\x9b", "]0;title"),
        ("  =1+1", "'  =1+1"),
        ("\n@SUM(A1)", "'\n@SUM(A1)"),
        ("\x1b[0m\x00=1+1", "'=1+1"),
        ("\u200b+1", "'\u200b+1"),
        ("=1+1", "'=1+1"),
        ("a = 1", "a = 1"),
        (-1.5, "-1.5"),
    ],
)
def test_csv_holds_no_terminal_code_and_no_formula(capsys, value, printed):
    print_csv([{"cell": value}], ["cell"])
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [["cell"], [printed]]
