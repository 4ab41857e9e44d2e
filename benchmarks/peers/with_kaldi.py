"""Kaldi's programs, with a job of one thread on each core where its recipes split the work."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import kaldiio
import numpy as np

from benchmarks.timing import measure_best_time
from sre.engine.threads import count_available_cores


class Kaldi:
    def __init__(self, programs, scratch):
        self.scratch = scratch
        self.jobs = range(count_available_cores())
        self.environment = os.environ | {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        }

    def time_features(self, paths, options):
        for job in self.jobs:
            lines = [f"{n:04} {path}\n" for n, path in enumerate(paths)][job :: len(self.jobs)]
            (self.scratch / f"wav{job}.scp").write_text("".join(lines))
        seconds = self._time(
            f"compute-mfcc-feats --sample-frequency={options.sample_rate} --dither=0 "
            f"--frame-length={options.window_ms} --window-type=hamming --low-freq={options.low_hz} "
            f"--high-freq={options.high_hz} --num-mel-bins={options.filters} --raw-energy=false "
            f"--num-ceps={options.cepstra + 1} --cepstral-lifter={options.lifter} "
            "scp:wavJOB.scp ark:mfccJOB.ark"
        )
        return seconds, next(kaldiio.load_ark(str(self.scratch / "mfcc0.ark")))[1][:, 1:]

    def time_moments(self, gmm, recordings, flags):
        """Return the seconds, and the sums [n, X] over all recordings, (C, 1 + F)."""
        self._write(recordings, {"ubm": gmm.means}, gmm)
        seconds = self._time(
            f"gmm-global-acc-stats --binary=false --update-flags={flags} ubm ark:JOB.ark JOB.acc"
        )
        sums = 0
        for job in self.jobs:
            counts, first, *_ = re.findall(
                r"\[(.*?)\]", (self.scratch / f"{job}.acc").read_text(), re.S
            )
            counts, first = (np.array(text.split(), float) for text in (counts, first))
            sums += np.column_stack([counts, first.reshape(gmm.shape)])
        return seconds, sums

    def time_llr(self, gmm, recordings, offsets):
        models = {f"m{n}": gmm.means + y * np.sqrt(gmm.variances) for n, y in enumerate(offsets)}
        self._write(recordings, {"ubm": gmm.means} | models, gmm)
        likelihood_command = (
            "gmm-global-get-frame-likes --average --gselect=ark:JOB.top "
            "{0} ark:JOB.ark ark,t:{0}.JOB"
        )
        select = "gmm-gselect --n=10 ubm ark:JOB.ark ark:JOB.top"
        seconds = self._time(
            " && ".join([select, *map(likelihood_command.format, ["ubm", *models])])
        )

        def read(name):
            rows = np.vstack(
                [np.loadtxt(self.scratch / f"{name}.{job}", ndmin=2) for job in self.jobs]
            )
            return rows[np.argsort(rows[:, 0]), 1]

        return seconds, np.column_stack([read(name) - read("ubm") for name in models])

    def time_plda(self):
        """Time one job of the VoxCeleb recipe on `runs.prepare_embedding_command`'s files."""
        speakers: dict[str, list[str]] = {}
        for line in (self.scratch / "train/utt2spk").read_text().splitlines():
            speakers.setdefault(line.split()[1], []).append(line.split()[0])
        lines = (f"{name} {' '.join(utterances)}\n" for name, utterances in speakers.items())
        (self.scratch / "spk2utt").write_text("".join(lines))
        train, test = (
            f"'ark:ivector-subtract-global-mean mean scp:{name}.scp ark:- | "
            "ivector-normalize-length ark:- ark:- |'"
            for name in ("train", "test")
        )
        command = (
            f"ivector-mean scp:train.scp mean && ivector-compute-plda ark:spk2utt {train} plda && "
            f"ivector-plda-scoring plda {test} {test} 'cut -d\" \" -f1,2 trials |' scores"
        )
        return measure_best_time(lambda: self._run(command))[0]

    def _write(self, recordings, means_by_name, gmm):
        for job in self.jobs:
            job_recordings = list(enumerate(recordings))[job :: len(self.jobs)]
            kaldiio.save_ark(
                str(self.scratch / f"{job}.ark"), {f"{n:04}": x for n, x in job_recordings}
            )
        for name, means in means_by_name.items():
            (self.scratch / "text").write_text(
                f"<DiagGMM> <WEIGHTS> {_format_matrix([gmm.weights])} <MEANS_INVVARS> "
                f"{_format_matrix(means / gmm.variances)} "
                f"<INV_VARS> {_format_matrix(1 / gmm.variances)} </DiagGMM>\n"
            )
            self._run(f"gmm-global-copy text {name}")

    def _time(self, command):
        commands = [command.replace("JOB", str(job)) for job in self.jobs]
        with ThreadPoolExecutor(len(commands)) as pool:
            return measure_best_time(lambda: list(pool.map(self._run, commands)))[0]

    def _run(self, command):
        process = subprocess.run(
            command,
            shell=True,
            cwd=self.scratch,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise RuntimeError(f"{command}\n{process.stderr}")


def drop_misscored_frames(gmm, frames):
    """Return `frames` without those, about 1 in 500, that Kaldi scores on the wrong Gaussians.

    If the tenth best Gaussian's index is the best one's plus nine, it assumes a contiguous range.
    """
    scaled = gmm.means / gmm.variances
    constants = np.log(gmm.weights) - 0.5 * np.sum(np.log(gmm.variances) + gmm.means * scaled, 1)
    densities = constants + frames @ scaled.T - 0.5 * frames**2 @ (1 / gmm.variances).T
    return frames[np.argpartition(-densities, 9)[:, 9] != densities.argmax(axis=1) + 9]


def _format_matrix(matrix):
    return "[ " + "\n".join(" ".join(f"{value:.9g}" for value in row) for row in matrix) + " ]\n"
