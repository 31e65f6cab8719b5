"""A file reads as it was meant, or is refused with its line. It is never garbled."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench_core.airflow_import.exports import read_export
from bench_core.config.document import read_text
from bench_core.errors import BadInput
from bench_core.logs.files import is_log, read_stream
from bench_core.logs.reader import LogReader
from resources.helm.template import plain_text
from tests import log_samples as samples
from tests.projects import FIXTURES

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
EXPORT = (FIXTURES / "run_summary.csv").read_text(encoding="utf-8")
BANNER = ("#" * 79 + "\n") * 20


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["a: 1\n", "owner: Größe\n", f"{BANNER}owner: 田中 🚀\n"], ids=range(3))
def test_yaml_and_helm_files_read_in_any_form_of_unicode(saved, text, encoding):
    assert read_text(saved(text.encode(encoding))) == text
    assert plain_text(saved(text.replace("\n", "\r\n").encode(encoding))) == text.encode()


@given(st.text(st.sampled_from("#!~=;$%[{a1Z \n\téßÃ©日本█▏🚀\u00a0")))
def test_utf8_is_always_utf8(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_bytes(text.encode())
    assert read_text(path) == text


def test_a_comment_does_not_choose_the_encoding(saved):
    text = "# coding: utf_16_le\nowner: é\n"
    assert read_text(saved(text.encode())) == text


@pytest.mark.parametrize("padding", [b"", b"\n"])
@pytest.mark.parametrize("start", ["a: 1\n", BANNER], ids=["short", "banner"])
@pytest.mark.parametrize("value", [b"\xe9", b"\xdf", "Größe".encode() + b"\xff", "é".encode()[:1], b"\x93c\x92\x86"])
def test_yaml_that_is_not_unicode_is_refused_with_its_line(saved, start, value, padding):
    line = start.count("\n") + 1
    with pytest.raises(BadInput, match=f"file:{line}: this line is not UTF-8 .* Save the file as UTF-8"):
        read_text(saved(start.encode() + b"owner: " + value + padding))


@pytest.mark.parametrize("data", [bytes(range(256)), b"caf\xe9\r\n"])
def test_helm_gets_other_bytes_as_they_are(saved, data):
    assert plain_text(saved(data)) == data


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [
        *(("Größe 学習", encoding) for encoding in UNICODE),
        *(
            (word, "cp1252")
            for word in ("é", "Größe", "Straße", "François", "5 €", "été à Zürich", "25 °C", "São", "it\u2019s", "µs")
        ),
        *((word, "shift_jis") for word in ("学習が遅い", "テスト", "実行に失敗しました。再実行してください。")),
        *((word, "cp932") for word in ("回帰テスト①", "髙橋さんの実験", "㈱テスト")),
    ],
)
def test_an_export_keeps_its_letters(saved, comment, encoding):
    records = read_export(saved(EXPORT.replace("Café", comment).encode(encoding)))
    assert records[2].values["logs_comments"] == comment


@pytest.mark.parametrize(
    "comment",
    [
        "Größe".encode() + b" \xe9",
        "Größe".encode() + b" \xa0",
        "Café".encode() + b"\xa0",
        "学習が遅い ".encode() + "い".encode()[:2],
        "田中".encode("shift_jis"),  # which is also valid Windows-1252
    ],
)
def test_an_export_that_is_mixed_or_ambiguous_is_refused_with_its_line(saved, comment):
    with pytest.raises(BadInput, match=r"file:4: this line is not UTF-8.* save the file as UTF-8"):
        read_export(saved(EXPORT.encode().replace("Café".encode(), comment)))


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("log", [samples.torchtitan_steps(), samples.nemo1_steps() + "\n"], ids=["colours", "bars"])
def test_a_log_reads_in_any_form_of_unicode_even_when_cut_inside_a_character(log, encoding):
    steps = samples.read(log).trainings[0].steps
    assert samples.read((log + "█").encode(encoding)[:-1]).trainings[0].steps == steps


@pytest.mark.parametrize(
    "head",
    [
        BANNER.encode().replace(b"#", b"\xe9", 1),
        b"\0" * 301 + b"\n",
        b"ASCII\n" * 20_000,
        b"x" * 1023 + "█\n".encode(),
        "学習を開始します\n".encode("shift_jis"),
    ],
    ids=["stray byte", "rotated", "long ASCII", "sample ends in a character", "Shift-JIS"],
)
def test_a_log_keeps_its_utf8_whatever_comes_first(head):
    reader = LogReader()
    read_stream(io.BytesIO(head + "CUDA out of memory: Größe\n".encode()), "log", reader)
    assert reader.log().failure.line == "CUDA out of memory: Größe"


@pytest.mark.parametrize("kind", ["float16", "float32", "int16", "int32", "int64"])
def test_a_checkpoint_is_no_log(kind):
    scale = 0.02 if kind.startswith("float") else 5000
    assert not is_log(np.random.default_rng(0).normal(0, scale, 10_000).astype(kind).tobytes())
    assert not is_log(np.ones(10_000, kind).tobytes())


@pytest.mark.parametrize(("comment", "encoding"), [("田中", "cp932"), ("Łódź", "cp1250"), ("Größe", "utf-8-sig")])
def test_an_export_is_read_in_the_encoding_that_is_given(saved, comment, encoding):
    path = saved(EXPORT.replace("Café", comment).encode(encoding))
    assert read_export(path, encoding.removesuffix("-sig"))[2].values["logs_comments"] == comment
    for wrong in ("ascii", "no-such-encoding"):
        with pytest.raises(BadInput, match=f"cannot be read with --encoding {wrong}"):
            read_export(path, wrong)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
@pytest.mark.parametrize("head", ["x " * 255 + "🚀", "x " * 255 + "x🚀", "x " * 100 + "\ud83d"], ids=range(3))
def test_a_utf16_log_reads_with_half_a_letter_near_its_start(head, encoding):
    log = samples.torchtitan_steps()
    data = f"{head}\n{log}".encode(encoding, errors="surrogatepass")
    assert samples.read(data).trainings[0].steps == samples.read(log).trainings[0].steps
