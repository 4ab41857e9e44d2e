import gzip
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from sre.errors import InputError
from sre.io.lists.audio_lists import load_trials, read_speaker_sources
from sre.io.lists.matching import read_speakers
from sre.io.lists.trial_lists import read_trials
from sre.io.tables import reader, tokeniser
from sre.io.tables.reader import read_ids, read_pairs, read_sexes, read_table
from sre.utils.logging import log
from tests.corpora.helpers import write_lines

EDGE_CASE_IDS = ["00446", "NA", "no", "1e5", "null", "Ann", "ann", "José", "a#b", "id1/x-y/1.wav"]
SPELLINGS = [("target", "nontarget"), ("Target", "NonTarget"), ("TRUE", "FALSE"), ("tgt", "imp")]


def encode_random_format(rows, header, rng):
    """Return the bytes of `rows` as a random editor or spreadsheet would save them."""

    def draw_flag():
        return rng.random() < 0.3

    separator = rng.choice([" ", "   ", "\t", ",", ", ", ";", " \t"])
    quote = '"' if draw_flag() else ""
    rows = ([header] if draw_flag() else []) + [rows[i] for i in rng.permutation(len(rows))]
    lines = [separator.join(quote + field + quote for field in row) for row in rows]
    if rows[0] == header and draw_flag():
        lines.insert(0, "What we recorded for the spring study")
    for _ in range(rng.integers(3)):
        lines.insert(rng.integers(len(lines) + 1), rng.choice(["", "  ", '# a "note, of sorts']))
    end = rng.choice(["\n", "\r\n", "\r", " \n"])
    text = end.join(lines) + (end if draw_flag() else "")
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(data) if draw_flag() else data


@pytest.mark.parametrize("seed", range(60))
def test_read_trials_ignores_file_format(seed, tmp_path):
    rng = np.random.default_rng(seed)
    trials = {
        (str(m), str(t)): bool(rng.integers(2)) for m, t in rng.choice(EDGE_CASE_IDS, (20, 2))
    }
    target_label, nontarget_label = SPELLINGS[seed % 4]
    rows = [[*ids, target_label if target else nontarget_label] for ids, target in trials.items()]
    (tmp_path / "trials").write_bytes(
        encode_random_format(rows, ["Enrol_ID", "Test", "Label"], rng)
    )
    actual, _ = read_trials(tmp_path / "trials", {})
    assert actual.set_index(["model", "test"])["target"].to_dict() == trials


def test_read_trials_corrupt_list_raises_only_input_error(tmp_path, rng):
    clean = b"model test label\n" + b"".join(b"m%d t%d target\n" % (i, i) for i in range(4))
    error_count = 0
    for _ in range(200):
        data = bytearray(clean.replace(b" ", rng.choice([b" ", b",", b"\t"])))
        for index in rng.integers(len(data), size=rng.integers(1, 6)):
            data[index] = rng.choice(list(b' \t\n\r,;"#\xff\x0c1'))
        (tmp_path / "trials").write_bytes(data[: rng.integers(len(data) + 1)])
        try:
            assert len(read_trials(tmp_path / "trials", {})[0]) <= 4
        except InputError as error:
            assert error.path == tmp_path / "trials"
            error_count += 1
    assert error_count > 100


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_split_lines_matches_quoted_line_parser(separator, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_LINES", 3)
    monkeypatch.setattr(
        tokeniser, "LINE_BLOCK", re.compile(tokeniser.LINE_BLOCK.pattern.replace("1000000", "20"))
    )
    fields = ["a", "b7", "é", " c", "d ", '"e f"', 'g"h']
    probabilities = np.array([9, 9, 9, 1, 1, 1, 1]) / 31
    lines = [
        separator.join(rng.choice(fields, size, p=probabilities))
        for size in rng.integers(7, size=90)
    ]
    monkeypatch.setattr(
        reader, "find_separator", lambda *_: separator.strip(" ") or tokeniser.WHITESPACE
    )
    rows = read_table(write_lines(tmp_path / "list", *lines), 3, ragged=True).rows
    assert {number: list(filter(None, row)) for number, *row in rows.itertuples()} == {
        number: tokeniser._split_quoted_line(line, separator.strip(" ") or tokeniser.WHITESPACE)
        for number, line in enumerate(lines, 1)
        if line
    }


def test_read_lines_preserves_sigint_handler(tmp_path):
    script = (
        "import signal, sys, pathlib, sre.io.tables.tokeniser; signal.signal(signal.SIGINT, "
        "signal.SIG_DFL);sre.io.tables.tokeniser.read_lines(pathlib.Path(sys.argv[1])); "
        "signal.raise_signal(signal.SIGINT)"
    )
    process = subprocess.run([sys.executable, "-c", script, write_lines(tmp_path / "ids", "a")])
    assert process.returncode == -signal.SIGINT


def test_read_speakers_ignores_audio_extension(tmp_path):
    path = write_lines(tmp_path / "utt2spk", "x ann", "y.aiff bob")
    ids = pd.Series(["x.webm", "X.sph:a", "y.wav"])
    assert read_speakers(path, ids).tolist() == ["ann", "ann", "bob"]


def test_read_ids_preserves_strings(tmp_path):
    assert read_ids(write_lines(tmp_path / "ids", *EDGE_CASE_IDS, "NA")) == EDGE_CASE_IDS
    assert read_ids(write_lines(tmp_path / "ids", "Recording ID", *EDGE_CASE_IDS)) == EDGE_CASE_IDS


def test_read_ids_normalises_unicode(tmp_path):
    assert read_ids(write_lines(tmp_path / "ids", "Jos\u00e9", "Jose\u0301")) == ["Jos\u00e9"]


def test_read_trials_aligns_headings_with_spaces(tmp_path):
    path = write_lines(tmp_path / "trials", "Test ID Model ID Label", "t m 1")
    assert read_trials(path, {})[0].values.tolist() == [["m", "t", True]]
    with pytest.raises(InputError, match=r"line 1.*3 headings for 4 fields"):
        read_trials(write_lines(path, "model test label", "1 7 1 0"), {})


def test_read_trials_keeps_data_resembling_header(tmp_path):
    path = write_lines(tmp_path / "trials", "enrol test target", "enrol other nontarget")
    assert len(read_trials(path, {})[0]) == 2


@pytest.mark.parametrize(
    "line", ["utt{0}", "utt{0} utt{0}.wav", "file{0}.wav file{1}.wav", "utt{0} utt{1} target"]
)
def test_read_table_keeps_numbered_ids(line, tmp_path):
    path = write_lines(tmp_path / "list", *(line.format(n, n + 1) for n in (1, 2, 3)))
    assert len(read_table(path, len(line.split())).line_numbers) == 3


@pytest.mark.parametrize(
    ("text", "count", "warnings"),
    [
        ("ann bob\nutt1 utt2\nbob ann", 3, 0),
        ("utt1 utt2", 1, 0),
        ("enrol test\nutt1 utt2\nann bob", 2, 0),
        ("utt1 utt2\nann bob", 1, 1),
        ("utt1 utt2 target\nann bob nontarget", 1, 1),
    ],
)
def test_read_table_warns_if_header_could_be_data(text, count, warnings, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "warning", (messages := []).append)
    assert len(read_table(write_lines(tmp_path / "list", text), 2).line_numbers) == count
    assert sum("is read as a header" in message for message in messages) == warnings


def test_read_trials_accepts_numbered_headings(tmp_path):
    path = write_lines(tmp_path / "trials", "utt2 utt1 label", "utt3 utt4 1", "utt5 utt6 0")
    assert read_trials(path, {})[0]["model"].tolist() == ["utt4", "utt6"]


def test_read_ids_rejects_unknown_home_directory():
    with pytest.raises(InputError, match="~no-such-user"):
        read_ids("~no-such-user/list")


def test_read_speaker_sources_normalises_unicode(tmp_path):
    file = write_lines(tmp_path / "voices" / "Jose\u0301" / "a.wav")
    list_path = write_lines(tmp_path / "list", "Jose\u0301 voices/Jose\u0301/a.wav")
    for sources in map(read_speaker_sources, (list_path, tmp_path / "voices")):
        assert list(sources) == ["Jos\xe9"]
        assert file.samefile(sources["Jos\xe9"][0].paths[0])


def test_load_trials_accepts_rows():
    frame = pd.DataFrame({"test": ["b", "c"], "target": ["nontarget", 1], "model": ["a", "a"]})
    table, _ = load_trials(frame, None, None)
    assert table.to_numpy().tolist() == [["a", "b", False], ["a", "c", True]]
    with pytest.raises(InputError, match="'maybe'"):
        load_trials([("a", "b", "maybe")], None, None)


def test_load_trials_counts_dropped_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "warning", (warnings := []).append)
    write_lines(tmp_path / "a.wav")
    load_trials(
        write_lines(tmp_path / "list", "a a target", "a a nontarget", "a a spoof"), None, None
    )
    assert warnings == ["Dropped 1 trials marked spoof."]


@pytest.mark.parametrize("header", ["left,right,same", "Mine\nwho,clip,Genuine", "V1,V2,V3"])
@pytest.mark.parametrize("labels", [("1", "0"), ("TRUE", "FALSE"), ("1.0", "-1.000e+00")])
def test_read_trials_accepts_unknown_headings(header, labels, tmp_path):
    path = write_lines(tmp_path / "t.csv", header, f"ann,x,{labels[0]}", f"bob,y,{labels[1]}")
    assert read_trials(path, {})[0].values.tolist() == [["ann", "x", True], ["bob", "y", False]]


@pytest.mark.parametrize("first", ["m0 t0 tarjet", "ann x tarjet", "zed 7 tarjet"])
def test_read_trials_reports_invalid_first_line(first, tmp_path):
    with pytest.raises(InputError, match="expected a label") as error:
        read_trials(write_lines(tmp_path / "t", first, "m1 t1 target", "ann y nontarget"), {})
    assert error.value.line_numbers == [1]


@pytest.mark.parametrize("template", ["m {} {} Y N", "{1} m {0} Y N"])
def test_read_trials_names_extra_columns(template, tmp_path):
    path = write_lines(
        tmp_path / "t", template.format("x", "nontarget"), template.format("y", "target")
    )
    assert read_trials(path, {})[0].to_dict("records")[0] == {
        **{"model": "m", "test": "x", "target": False},
        **{"condition1": "Y", "condition2": "N"},
    }


def test_read_trials_orders_columns_by_header(tmp_path):
    path = write_lines(tmp_path / "t.csv", "Channel,label,test,model,set", "A,1,my file,m,quiet")
    assert read_trials(path, {})[0].to_dict("records") == [
        {"model": "m", "test": "my file", "target": True, "Channel": "A", "listed_set": "quiet"}
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m t9 tarjet", "expected a label"),
        ("#REF! t9", "expected a label"),
        ("m t9", "expected a label"),
        ("m t9 target now", "fields"),
        ('m "my t9 target', "fields"),
        ("m t0 nontarget", "conflict"),
    ],
)
@pytest.mark.parametrize("preceding_count", [3, 300])
def test_read_trials_reports_invalid_line(line, cause, preceding_count, tmp_path):
    path = write_lines(
        tmp_path / "trials", "# mine", "", *(f"m t{i}0 target" for i in range(preceding_count))
    )
    write_lines(path, *path.read_text().replace("t00", "t0").splitlines(), line)
    with pytest.raises(InputError, match=cause) as error:
        read_trials(path, {})
    assert error.value.path == path
    assert preceding_count + 3 in error.value.line_numbers


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\nJos\xe9\n", "line 2: not UTF-8"),
        (b"abc\n\0\0\0", "NUL bytes"),
        (gzip.compress(b"a\n" * 99)[:-9], "truncated"),
        (b"# nothing\n\n", "no entries"),
        (b"a\nb c\nd\n", "line 2.*too many fields"),
        (gzip.compress(b"a\n" * 9999), "limit of 1,000 bytes"),
    ],
    # Ids made from the bytes would hold gzip's time stamp, which differs from worker to worker.
    ids=["latin-1", "binary", "cut-gzip", "empty", "two-fields", "too-long"],
)
def test_read_ids_rejects_unreadable_list(data, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tokeniser, "MAX_LIST_BYTES", 1000)
    (tmp_path / "ids").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_ids(tmp_path / "ids")


def test_read_pairs_preserves_remainder(tmp_path):
    path = write_lines(
        tmp_path / "wav.scp", "a  /my files/a,b#1.wav ", 'b\tsox "b c.wav" -t wav - |'
    )
    assert read_pairs(path).rows[1].tolist() == ["/my files/a,b#1.wav", 'sox "b c.wav" -t wav - |']


def test_read_sexes_accepts_spk2gender_and_voxceleb(tmp_path):
    meta = write_lines(
        tmp_path / "vox1_meta.csv",
        "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet",
        "id10001\tA._J\tm\tNew Zealand\tdev",
    )
    assert read_sexes(meta).to_dict() == {"id10001": "m"}
    assert read_sexes(write_lines(tmp_path / "s", "no Female", "007 M")).to_dict() == {
        "007": "m",
        "no": "f",
    }


def test_read_table_accepts_alize_index(shared_data):
    rows = read_table(shared_data / "lists/alize_test.ndx", 2, ragged=True).rows
    assert rows.values.tolist() == [["test3", "test1", "test2"], ["test4", "test1", "test2"]]


def test_read_trials_accepts_speaker_and_file_columns(tmp_path):
    path = write_lines(tmp_path / "trials", "filename spk key", "u1 ann target", ",,", "u2 ann imp")
    assert read_trials(path, {})[0].values.tolist() == [["ann", "u1", True], ["ann", "u2", False]]
