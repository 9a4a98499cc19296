"""`certified-logei score`: its formats, its options, and files as people save them."""

import csv
import gzip
import io
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import require, same_bits

import certified_logei as cl
from certified_logei import reference
from certified_logei.cli import main
from certified_logei.selection import top_k

pa, pq = require("pyarrow"), require("pyarrow.parquet")
from certified_logei._tables import arrays, lines, reading  # noqa: E402

CLEAN = "id,mean,std\n00123,1.5,0.5\n00124,-2.25,1.25\n00125,0.125,2.5\n"
MEAN, STD = np.array([1.5, -2.25, 0.125]), np.array([0.5, 1.25, 2.5])
SCORES = cl.log_ei(MEAN, STD, 1.0)
COMMAND = [sys.executable, "-m", "certified_logei", "score"]


@pytest.fixture
def score(tmp_path, capsys, monkeypatch):
    """Runs the command on some text or a file. Gives the columns, or the message of exit 2."""
    monkeypatch.chdir(tmp_path)

    def run(content, *options, name="in.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        best = [] if {"--best", "--log-best"} & set(options) else ["--best", "1"]
        status = main(["score", name, *best, *options])
        out, run.errors = capsys.readouterr()
        if status:
            assert status == 2 and "Traceback" not in run.errors
            return run.errors
        rows = list(csv.reader(io.StringIO(out, newline="")))
        return {column[0]: list(column[1:]) for column in zip(*rows, strict=True)}

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 512)
    for module in (arrays, reading):
        monkeypatch.setattr(module, "BLOCK_ROWS", 100)


def floats(column):
    return np.array([float(cell) for cell in column])


def many_rows(count=3000):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(0, 3, count), rng.lognormal(0, 1, count)
    mean[::100], std[::100] = 30.0, rng.uniform(0, 0.1, count // 100)  # one float, but not ties
    rows = (
        f"c{i},{m!r},{s!r}\n"
        for i, (m, s) in enumerate(zip(mean.tolist(), std.tolist(), strict=True))
    )
    return "id,mean,std\n" + "".join(rows), mean, std


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n") + ",,,\n",
        CLEAN.replace("5\n", "5\n\n  \n,,\n"),
        CLEAN.replace("-", "−"),
        CLEAN.replace("id,mean,std", '"id", Mean ,STD '),
        CLEAN.replace("mean,std", "mu,sigma"),
        CLEAN.replace("mean,std", "pred_mean,SD"),
        "Screen 7, the mean; std\n,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "id,mean,variance\n00123,1.5,0.25\n00124,-2.25,1.5625\n00125,1.25E-1,6.25\n",
    ],
)
def test_files_as_people_save_them(score, text):
    result = score(text)
    assert result["id"] == ["00123", "00124", "00125"]
    assert same_bits(floats(result["log_ei"]), SCORES)


def test_encodings_and_compression(score, tmp_path):
    text = CLEAN.replace("00123", "é")
    assert "--encoding" in score(text.encode("cp1252"))
    assert "--encoding" in score(text.encode("utf-16"))
    for encoding in ("cp1252", "utf-16"):
        assert score(text.encode(encoding), "--encoding", encoding) == score(text)
    score(gzip.compress(text.encode()), "-o", "out.tsv.gz", name="in.csv.gz")
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).startswith(b"id\tmean\tstd\tlog")
    assert "damaged" in score(gzip.compress(text.encode())[:-9], name="in.csv.gz")


@pytest.mark.parametrize(
    "text, message",
    [
        *[
            (f"A title\n{CLEAN}\nx,{cell},1\n", "Row 4 (line 7), column 'mean'")
            for cell in ("", "nan", "inf", "1e999", "n/a", "#DIV/0!", '"1,234.5"', "1_0", "(2)")
        ],
        (CLEAN + "x,1,-0.5\n", "Row 4 (line 5), column 'std': '-0.5' is negative"),
        (CLEAN + "x,1\n", "Line 5 has 2 cell(s)"),
        (CLEAN + "x,1,5,2\n", "Line 5 has 4 cell(s)"),
        (CLEAN + "Total,-0.625,4.25\n", "row of totals"),
        (
            'mean,std,note\n1,2,"open\n3,4,b\n5,6,c\n',
            "Row 1 (line 2), column 'note': the cell opens",
        ),
        ('id,mean,std\n"a,1,2\n"b",3,4\n', "opens a quote"),
        ("mean;std\n1,5;0,5\n1.234;2,5\n", "Row 2 (line 3), column 'mean'"),
        ("mean;std\n1.234;2\n", "decimals or thousands"),
        ("mean\tstd\n1,234\t2\n", "decimals or thousands"),
        ("mean,mu,std\n1,2,3\n", "any of 'mean', 'mu'"),
        ("mean,std,var\n1,2,3\n", "--std or --var"),
        ("a;b\n1;2\n", "the columns are 'a', 'b'"),
        ("mean,std,log_ei\n1,2,3\n", "--prefix"),
        ("", "empty"),
    ],
)
def test_faults_are_named(score, text, message):
    assert message in score(text)


def test_a_long_line_is_refused_without_reading_it_all():
    class Endless:
        served = 0

        def read(self, count):
            self.served += count
            assert self.served < 10 * lines.LONGEST_LINE
            return b"1" * count

    with pytest.raises(ValueError, match="Line 1 is longer than the limit of 1048576"):
        list(lines.whole_lines(Endless()))


def test_text_survives_and_formulas_do_not_run(score, small_blocks):
    kept = ["00123", "1e5", "", " a ", "NA", "-1.5", "+", 'say "x", y', "two\nlines", 'é\r\n"\n']
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1"]
    stream = io.StringIO()
    rows = [[cell, 1, 2] for cell in (kept + formulas) * 40]
    csv.writer(stream).writerows([["=name", "mean", "std"], *rows])
    result = score(stream.getvalue())
    assert result["'=name"] == (kept + ["'" + cell for cell in formulas]) * 40
    assert score('id,mean,std\n5" disk,1,2\n' + "a,1,2\n" * 300)["id"] == ['5" disk'] + ["a"] * 300


def test_many_blocks(score, small_blocks):
    text, mean, std = many_rows()
    assert same_bits(floats(score(text)["log_ei"]), cl.log_ei(mean, std, 1.0))
    for direction in ("--maximize", "--minimize"):
        top = top_k(mean, std, 1.0, 50, maximize=direction == "--maximize")
        result = score(text, "--top", "50", direction)
        assert result["id"] == [f"c{i}" for i in top.indices]
        assert result["source_row"] == [str(i + 1) for i in top.indices]
        assert same_bits(floats(result["log_ei"]), top.scores)
    by_z = np.argsort((1 - mean) / std)[:40]
    assert score(text, "--top", "40", "--function", "log_pi")["id"] == [f"c{i}" for i in by_z]
    damaged = text.replace("c2501,", "\nc2501,x")
    assert "Row 2502 (line 2504), column 'mean'" in score(damaged)
    assert len(score(damaged, "--skip-invalid")["id"]) == 2999
    assert "Left out 1 of 3000 rows" in score.errors
    best = top_k(mean, std, 1.0).indices[0]
    assert score(damaged, "--skip-invalid", "--max-ei")["source_row"] == [str(best + 1)]


@pytest.mark.parametrize("function", ["log_ei", "ei", "log_pi", "log_ei_lognormal", "ei_lognormal"])
def test_functions_gradients_and_bounds(score, function):
    extra = [] if function == "ei_lognormal" else ["--bounds"]
    result = score(CLEAN, "--function", function, "--minimize", "--grad", "--best", "2", *extra)
    expected = getattr(cl, function + "_grad")(MEAN, STD, best=2.0, maximize=False)
    for suffix, values in zip(("", "_d_mean", "_d_std"), expected, strict=True):
        assert same_bits(floats(result[function + suffix]), values)
    for i in range(3 * len(extra)):
        exact = getattr(reference, function)(MEAN[i], STD[i], best=2.0, maximize=False)
        assert float(result[function + "_lower"][i]) < exact < float(result[function + "_upper"][i])


@pytest.mark.parametrize("best", [1.0, 1e4])
def test_largest_ei(score, best):
    result = {
        name: float(cell) for name, (cell,) in score(CLEAN, "--max-ei", "--best", str(best)).items()
    }
    row = int(np.argmax(cl.log_ei(MEAN, STD, best)))
    assert result["source_row"] == row + 1
    for name in ("ei", "log_ei"):
        exact = getattr(reference, name)(MEAN[row], STD[row], best)
        assert result[name + "_lower"] < exact < result[name + "_upper"]
        assert result[name] == float(exact)


def test_no_rows(score):
    assert score("mean,std\n") == {"mean": [], "std": [], "log_ei": []}
    assert score("mean,std", "--top", "3")["source_row"] == []
    assert "no rows" in score("mean,std\n", "--max-ei")


@pytest.mark.parametrize(
    "options, message",
    [
        (["--best", "nan"], "finite"),
        (["--top", "0"], "at least 1"),
        (["--function", "ei_lognormal"], "--minimize or --maximize"),
        (["--function", "ei_lognormal", "--minimize", "--best", "-1"], "positive"),
        (["--mean", "nope"], "No column is named 'nope'"),
        (["--mean", "std"], "both"),
        (["--workers", "0"], "workers"),
        (["-o", "out.xlsx"], "cannot be written"),
    ],
)
def test_bad_options(score, options, message):
    assert message in score(CLEAN, *options)


def test_parquet_keeps_its_types(score, small_blocks):
    _, mean, std = many_rows()
    table = pa.table(
        {
            "id": pa.array([f"{i % 7:05}" for i in range(3000)]).dictionary_encode(),
            "tags": [[i] for i in range(3000)],
            "when": pa.array(range(3000), pa.timestamp("ms", "UTC")),
            "Mu": mean,
            "sigma": std.astype(np.float32),
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=700)
    stored, expected = pq.read_table("in.parquet"), cl.log_ei(mean, np.float32(std), 1.0)
    score(None, "-o", "out.parquet", name="in.parquet")
    result = pq.read_table("out.parquet")
    assert result.drop_columns("log_ei").schema == stored.schema
    assert result.drop_columns("log_ei").to_pylist() == stored.to_pylist()
    assert same_bits(result["log_ei"].to_numpy(), expected)
    best = top_k(mean, np.float32(std), 1.0, 3).indices
    assert score(None, "--top", "3", name="in.parquet")["tags"] == [f"[{i}]" for i in best]

    score(CLEAN, "-o", "out.parquet")
    row = {"id": "00123", "mean": 1.5, "std": 0.5, "log_ei": SCORES[0]}
    assert pq.read_table("out.parquet").to_pylist()[0] == row
    views = pa.array(["a", "b"], pa.string_view())
    pq.write_table(pa.table({"id": views, "mean": [1, 2], "std": [1, 1]}), "in.parquet")
    assert score(None, "--top", "1", name="in.parquet")["id"] == ["b"]
    pq.write_table(pa.table({"mean": [1.0, None], "std": [1, 2]}), "in.parquet")
    assert "Row 2, column 'mean': the cell is empty" in score(None, name="in.parquet")


def test_numpy_files(score, small_blocks):
    _, mean, std = many_rows()
    ids = np.array([f"{i:05}" for i in range(3000)])
    pairs = np.column_stack([mean, std])
    np.save("a.npy", pairs.astype(">f8"))
    np.save("b.npy", np.asfortranarray(pairs))
    np.save("c.npy", np.rec.fromarrays([ids, mean, std], names="id,mu,sd"))
    np.savez_compressed(
        "d.npz", id=ids, mean=mean[:, None], std=std, x=np.asfortranarray(pairs), seed=3
    )
    for name in ("a.npy", "b.npy", "c.npy", "d.npz"):
        result = score(None, name=name)
        assert same_bits(floats(result["log_ei"]), cl.log_ei(mean, std, 1.0))
    assert result["id"] == ids.tolist() and same_bits(floats(result["x_1"]), std)
    assert "'seed'" in score.errors
    np.save("e.npy", np.ones((2, 3)))
    assert "shape (2, 3)" in score(None, name="e.npy")
    assert len(score(None, "--mean", "0", "--var", "2", name="e.npy")["log_ei"]) == 2
    np.savez("f.npz", mean=mean, std=std, id=ids.astype(object))
    assert "Python objects" in score(None, name="f.npz")
    np.savez("g.npz", mean=mean, std=std[1:])
    assert "shape (2999,)" in score(None, name="g.npz")
    os.truncate("a.npy", 5000)
    assert "ends before" in score(None, name="a.npy")


def test_nothing_is_overwritten_in_vain(score, tmp_path, small_blocks):
    earlier = tmp_path / "out.csv"
    earlier.write_text("earlier")
    assert "Row 3001" in score(many_rows()[0] + "x,y,z\n", "-o", "out.csv")
    assert earlier.read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]
    os.link("in.csv", "link.csv")
    for name in ("in.csv", "link.csv"):
        assert "is the input" in score(CLEAN, "-o", name)
    assert (tmp_path / "in.csv").read_text() == CLEAN


def test_standard_input():
    done = subprocess.run(
        [*COMMAND, "-", "--best", "1"], input=CLEAN, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[1] == f"00123,1.5,0.5,{SCORES.tolist()[0]!r}"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_leaves_the_earlier_file(tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("earlier")
    with subprocess.Popen(
        [*COMMAND, "-", "--best", "1", "-o", out],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        process.stdin.write(b"id,mean,std\n" + (b"x" * 1000 + b",1,2\n") * 12_000)
        process.stdin.flush()  # returns once most of it has been read
        assert len(os.listdir(tmp_path)) == 2
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert process.wait(30) == 130
    assert os.listdir(tmp_path) == ["out.csv"] and out.read_text() == "earlier"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_scoring_imports_nothing_that_it_does_not_use(suffix, tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN)
    pq.write_table(pa.table({"mean": MEAN, "std": STD}), tmp_path / "in.parquet")
    script = f"""
import sys
from certified_logei.cli import main
for options in ([], ["--top", "2"]):
    assert not main(["score", "in.{suffix}", "--best", "1", "-q", "-o", "out.{suffix}", *options])
assert not {{"pandas", "rich", "flint"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_only_repeating_columns_get_a_dictionary(score):
    ids = np.arange(5000)
    table = {
        "id": ids.astype(str),
        "group": (ids % 50).astype(str),
        "mean": ids / 9,
        "std": ids / 7,
    }
    pq.write_table(pa.table(table), "in.parquet")
    score(None, "-o", "out.parquet", name="in.parquet")
    group = pq.ParquetFile("out.parquet").metadata.row_group(0)
    assert [group.column(i).has_dictionary_page for i in range(3)] == [False, True, False]
