"""LibriSpeech's test sets, each recording through a harsh channel that is absent from training.

The channels are built unlike those of `simulated_channels`: steep band edges, resonances, discrete
echoes, babble and soft clipping.
"""

from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from sre.corpora import librispeech
from sre.data.recording import AudioTransform


class HarshChannel(AudioTransform):
    talkers: tuple[str, ...]

    def __call__(self, samples, rate, rng):
        edges = rng.uniform(50, 350), rng.choice([3600, 5000, 7000, 7800])
        band = signal.butter(rng.integers(1, 5), edges, "band", fs=rate, output="sos")
        speech = signal.sosfilt(band, samples)
        for _ in range(2):
            peak = signal.iirpeak(rng.uniform(300, 4000), rng.uniform(1, 4), fs=rate)
            speech += rng.uniform(-0.6, 1.5) * signal.lfilter(*peak, speech)
        echoes = np.r_[1, np.zeros(2999)]
        delays = rng.integers(30, 3000, 40)
        echoes[delays] += rng.normal(0, rng.uniform(0, 0.25), 40) * np.exp(-delays / 800)
        speech = signal.oaconvolve(speech, echoes)[: len(speech)]
        if rng.random() < 0.5:
            talkers = rng.choice(self.talkers, 5)
            noise = np.sum([np.resize(soundfile.read(p)[0], len(speech)) for p in talkers], axis=0)
        else:
            noise = signal.lfilter([1], [1, -rng.uniform(0, 0.95)], rng.normal(size=len(speech)))
        speech = speech / speech.std() + noise / noise.std() * 10 ** (-rng.uniform(15, 35) / 20)
        return np.tanh(0.08 * speech).astype(np.float32)


def prepare(root: Path, sets: list[str]):
    corpus = librispeech.prepare(root=root, download_to=root, mirror="", overlap="remove")
    corpus.trials = corpus.trials[corpus.trials["set"].isin(sets)]
    training = sorted(corpus.recordings["path"][corpus.recordings["ubm"]])
    corpus.transform = HarshChannel(talkers=tuple(paths[0] for paths in training[::20]))
    return corpus
