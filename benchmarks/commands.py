"""Time each command on a small and a large input, from the shell and as a function.

The function runs in this process, once its libraries are loaded.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import sre
from benchmarks.runs import RUN, SRE, prepare_embedding_command, time_command, write_scores


def time_command_and_function(name, arguments, function):
    row = time_command(name, *SRE, *arguments)
    start = time.perf_counter()
    function()
    return row | {"in_python": round(time.perf_counter() - start, 2)}


def time_model_commands(scratch, demo, files):
    """Yield the timings of the commands that take a model. The demo has 720 recordings of 10 s."""
    model = scratch / "model"
    yield time_command_and_function(
        "export", ["export", demo, model], lambda: sre.export(demo, scratch / "other")
    )
    arguments = "verify", model, "--enrol", files[0], "--test", files[1]
    yield time_command_and_function(
        "verify", arguments, lambda: sre.Verifier(model).enrol(files[0]).verify(files[1])
    )
    for count in (2, 600):
        yield from time_list_commands(scratch, model, scratch / f"gallery{count}", files[:count])


def time_list_commands(scratch, model, gallery, files):
    speakers = {path.stem: path for path in files[::2]}
    (list_path := scratch / "voices").write_text("".join(f"{n} {p}\n" for n, p in speakers.items()))
    yield time_command_and_function(
        f"enrol, {len(speakers)} speakers",
        ["enrol", model, list_path, gallery],
        lambda: sre.enrol(model, speakers, gallery.with_suffix(".python")),
    )
    tests = files[1::2]
    yield time_command_and_function(
        f"identify, {len(tests)} files",
        ["identify", model, gallery, *tests],
        lambda: list(sre.identify(model, gallery, tests)),
    )
    pairs = [(enrolment, test) for enrolment in speakers.values() for test in tests]
    (list_path := scratch / "trials").write_text("".join(f"{a} {b}\n" for a, b in pairs))
    yield time_command_and_function(
        f"score, {len(pairs):,} trials",
        ["score", model, list_path, "--out", scratch / "scored"],
        lambda: sre.score(model, pairs),
    )


def time_score_commands(scratch, count):
    first, second, key = write_scores(scratch, count, systems=2)
    yield time_command_and_function(
        f"compare, {count:,} trials",
        ["compare", first, second, "--key", key],
        lambda: sre.compare([first, second], key=key),
    )
    yield time_command_and_function(
        f"calibrate, {count:,} trials",
        ["calibrate", first, "--key", key, "--apply", second, "--out", scratch / "llrs"],
        lambda: sre.calibrate(first, key, apply=second),
    )


def time_dump(name, experiment, kind, out):
    arguments = "dump", experiment, kind, "--out", out
    return time_command_and_function(
        f"dump, {name}", arguments, lambda: sre.open(experiment).dump(kind, out)
    )


def time_conditions(scratch, files):
    yield time_command("the demo under 10s-call", RUN, f"exp={scratch}", "condition=10s-call")
    samples, rate = soundfile.read(files[0], dtype="float32")
    for seconds in (10, 3600):
        audio = np.resize(samples, seconds * rate)
        start = time.perf_counter()
        sre.degrade(audio, rate, room=0.6, snr=10, codec="opus@8")
        yield {"run": f"degrade, {seconds} s", "in_python": round(time.perf_counter() - start, 2)}


def time_all_commands(scratch):
    time_command("demo", RUN, f"exp={scratch}")
    demo = scratch / "demo/default"
    files = sorted(scratch.glob("corpora/*/*/*.wav"))
    sre.open(demo).trained().enrol(files[0]).verify(files[1])  # loads the libraries
    yield from time_model_commands(scratch, demo, files)
    for count in (4000, 2_000_000):
        yield from time_score_commands(scratch, count)
    yield time_dump("the demo's features", demo, "features", scratch / "features.ark")
    (directory := scratch / "vectors").mkdir()
    time_command("vectors", *prepare_embedding_command(directory), "norms=none", "name=vectors")
    yield time_dump(
        "145,000 vectors", directory / "demo/vectors", "vectors", scratch / "vectors.ark"
    )
    yield from time_conditions(scratch, files)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for row in time_all_commands(Path(temporary)):
            print(json.dumps(row), flush=True)
