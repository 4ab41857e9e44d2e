"""Miniature LDC discs, in each known directory layout."""

from itertools import product

from tests.corpora.helpers import write_lines, write_recording

SEXES = {"m": "male", "f": "female"}
SPEAKERS = [(sex, number) for sex in SEXES for number in range(3)]

# The audio directory and the call table.
FISHER_LAYOUTS = [
    ("fe_03_p1_sph1/audio/000", "fe_03_p1_tran/doc/fe_03_p1_calldata.tbl"),
    ("fisher_eng_tr_sp_d1/audio/000", "fisher_eng_tr_sp_d1/filetable.txt"),
    ("audio/000", "doc/fe_03_p1_filelist.tbl"),
]
SRE04_LAYOUTS = ["r93_6_1/sp04-06", "DVD2_of_6/sp04-02", "."]
# Training lists, training audio, test audio.
SRE05_LAYOUTS = [
    ("LDC2011S01/data", "LDC2011S01/data/speech", "LDC2011S04/data/speech"),
    ("r101_1_1/train", "r101_1_1/train/data", "r101_1_1/test/data"),
]
SRE06_LAYOUTS = [
    ("LDC2011S09/data/train", "LDC2011S09/data/train/data", "LDC2011S10/data"),
    ("r108_1_1/train", "r108_1_1/train/data", "r108_1_1/test/data"),
]
SWITCHBOARD_LAYOUTS = [
    ("sw_{}.sph", "doc/swb_callstats.tbl"),
    ("data/sw_{}.sph", "docs/swb_callstats.tbl"),
    ("swb_cell_1_audio_d1/sw_{}.sph", "doc/swb_callstats.tbl"),
    ("CD1/DATA/SW_{}.SPH", "CD1/DOC/SWB_CALLSTATS.TBL"),
]


def write_nist0506(root, layout=0):
    """Write the corpus and return its settings. Layout 2 has three evaluations in one release."""
    years = {f"sre0{n}": root / (f"all/SRE0{n}" if layout == 2 else f"0{n}") for n in (4, 5, 6)}
    write_fisher(root / "fisher", *FISHER_LAYOUTS[layout])
    write_sre04(years["sre04"] / SRE04_LAYOUTS[layout])
    write_sre05(years["sre05"], SRE05_LAYOUTS[layout % 2])
    write_sre06(years["sre06"], SRE06_LAYOUTS[layout % 2])
    roots = dict.fromkeys(years, root / "all") if layout == 2 else years
    return {"fisher": root / "fisher", **roots}


def write_fisher(root, audio, table):
    lines = []
    for call in range(1, 7):
        pin_a = 5900 + call % 3
        pin_b = 6900 + call % 3
        write_recording(root / audio / f"fe_03_{call:05}.sph", f"fisher{pin_a}", f"fisher{pin_b}")
        if "calldata" in table:
            lines.append(
                f"{call:05},20030101_10:00:00,ENG01,,2.5,{pin_a},m.a,1,,2,{pin_b},f.o,1,3,"
            )
        elif "filetable" in table:
            lines.append(f"fe_03_p1_sph1 fe_03_{call:05}.sph mf")
        else:
            lines.append(f"{call:05}\tmf\tfe_03_p1_sph1")
    header = (
        "CALL_ID,DATE_TIME,TOPICID,SIG_GRADE,CNV_GRADE,APIN,ASX.DL,APHNUM,APHSET,APHTYP,"
        "BPIN,BSX.DL,BPHNUM,BPHSET,BPHTYP"
    )
    if "calldata" in table:
        lines.insert(0, header)
    write_lines(root / table, *lines)


def write_sre04(root):
    key = ["xsum S 19002 X1 1c z9903 M 320 nontar - -"]
    speaker_map = []
    for sex, number in SPEAKERS:
        pin = 4000 + 10 * (sex == "f") + number
        name = f"{sex}{'abc'[number]}"
        for session, kind in zip("abc", ("1s", "1s", "30"), strict=True):
            write_recording(root / f"test/data/x{name}{session}.sph", pin)
            key.append(
                f"x{name}{session} E 19001 B {kind} {pin} {sex.upper()} 320 dial=E handset -"
            )
        for session in "abc":
            write_recording(root / f"train/data/t{name}{session}.sph", pin)
        speaker_map += [f"{pin + k} {pin} E {sex.upper()} {n}" for k, n in ((1000, 1), (2000, 3))]
        for condition, line in {
            "1side": f"{pin + 1000} t{name}a.sph",
            "3sides": f"{pin + 2000} t{name}a.sph,t{name}b.sph,t{name}c.sph",
        }.items():
            append_line(root / f"train/{SEXES[sex]}/{condition}.trn", line)
    write_lines(root / "keys/sre04_key-v2.txt", *key)
    write_lines(root / "keys/model_speaker-map-v2.txt", *speaker_map)


def write_core_condition(root, layout, model_prefix, first_pin):
    """Three speakers of each sex. Each has a model, and a test on either side of a call.

    Both years use the same file names, with other voices. Yields the index's trials.
    """
    lists, train_audio, test_audio = (root / directory for directory in layout)
    for sex, directory in SEXES.items():
        pins = [first_pin + 10 * (sex == "f") + number for number in range(3)]
        tests = {}
        for number, pin in enumerate(pins):
            name = f"{sex}z{'abc'[number]}"
            other_pin = pins[number - 1]
            write_recording(train_audio / f"j{name}.sph", "someone", pin)
            append_line(lists / directory / "1conv4w.trn", f"{model_prefix}{pin} j{name}.sph:B")
            write_recording(test_audio / f"n{name}.sph", pin, other_pin)
            tests |= {(f"n{name}", "a"): pin, (f"n{name}", "b"): other_pin}
        for pin, ((file, side), test_pin) in product(pins, tests.items()):
            model = f"{model_prefix}{pin}"
            append_line(
                root / "trials/1conv4w-1conv4w-v2.ndx", f"{model} {sex} {file} {side.upper()}"
            )
            yield model.lower(), pin, sex, file, side, test_pin


def write_sre05(root, layout):
    """18 trials of each sex. Three male ones test Spanish, and two female ones are excluded."""
    rows = {
        f"m{pin} {file} {'S' if (file, side) == ('nmzc', 'b') else 'E'} 19001 {side} {pin} x xx "
        f"{sex} 1 E LDC E TEST hand 120 STND MOD hand 95 STND"
        for _, _, sex, file, side, pin in write_core_condition(root, layout, "M", 5000)
    }
    write_lines(root / "keys/sre05-key-v7b.txt", *sorted(rows), "xxxx xxxx E 1 x1 xxxx" + " x" * 17)
    write_lines(root / "keys/model-errors-v0.txt", "M9999")
    write_lines(root / "keys/testseg-error-v1.txt", "nfza x x M5011 x x")


def write_sre06(root, layout):
    """18 male trials: two are excluded, and the key marks one bad."""
    models = set()
    tests = []
    for model, pin, sex, file, side, test_pin in write_core_condition(root, layout, "T", 6000):
        label = "target" if pin == test_pin else "nontarget"
        label = "bad" if (model, file, side) == ("t6000", "nmzb", "a") else label
        models.add(f"{model} 1conv4w {pin} {sex} eng jzzz.sph:b use land hand 41")
        tests.append(
            f"{file} 1conv4w 9001 x.sph {test_pin} {sex} {side} {'eng' if side == 'a' else 'use'} "
            f"mixer3 {model} xx land hand 52 - {label}"
        )
    write_lines(root / "keys/sre06_model_key_v9.txt", *sorted(models))
    write_lines(root / "keys/sre06_test_seg_key_v11.txt", *tests)
    write_lines(root / "keys/model-errors.txt", "# none")
    write_lines(root / "keys/testseg-errors.txt", "nmza x x t6001 x x")


def write_nist2001(root, layout=0):
    audio, table = SWITCHBOARD_LAYOUTS[layout]
    for call in range(40001, 40010):
        pin_a = 5900 + call % 3
        pin_b = 5910 + call % 3
        write_recording(root / "swb" / audio.format(call), pin_a, pin_b)
        append_line(root / "swb" / table, f"{call},{pin_a},{pin_b},M,F,GSM,GSM")
    for sex, number in SPEAKERS:
        models = [5900 + 10 * (sex == "f") + n for n in range(3)]
        write_recording(root / f"01/train/{SEXES[sex]}/{models[number]}.sph", models[number])
        development_speaker = models[number] - 1000
        write_recording(
            root / f"01/{'devtest/' * (layout % 2)}train/{SEXES[sex]}/{development_speaker}.sph",
            development_speaker,
        )
        for test in (f"{sex}z{'abc'[number]}{session}" for session in "ab"):
            directory = root / "01/test" / SEXES[sex]
            write_recording(directory / f"{test}.sph", models[number])
            append_line(directory / "detect1.ndx", " ".join(map(str, [test, *models])))
            append_line(root / "01/doc/answer_key.txt", f"{test} {models[number]}")
    return {"switchboard": root / "swb", "sre01": root / "01"}


def append_line(path, line):
    write_lines(path, *(path.read_text().splitlines() if path.exists() else []), line)
