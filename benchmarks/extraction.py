"""Time embedding extraction from audio files on every core, against onnxruntime alone.

python -m benchmarks.extraction NETWORK.onnx DIR/test-clean
"""

import argparse
import time
from pathlib import Path

from sre.engine.threads import count_available_cores, open_threads
from sre.frontend.network import SAMPLE_RATE, OnnxExtractor
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.io.hub import import_onnxruntime
from sre.io.paths import find_audio_files


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.extraction", description=__doc__)
    parser.add_argument("network")
    parser.add_argument("audio", type=Path, help="a directory of 16 kHz files")
    parser.add_argument("--framework", help="required if the file has no metadata")
    parser.add_argument("--output", help="required if the file has several outputs")
    arguments = parser.parse_args()
    settings = {"framework": arguments.framework, "output": arguments.output}
    extractor = OnnxExtractor(model=arguments.network, **settings).load()
    sources = [Source(path) for path in find_audio_files(arguments.audio)[::10][:200]]
    audio = [read_audio(source)[0] for source in sources]
    seconds = sum(map(len, audio)) / SAMPLE_RATE

    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(extractor.get_weights()["graph"].tobytes(), options)
    inputs = [
        {session.get_inputs()[0].name: extractor.compute_filter_banks(samples)[None]}
        for samples in audio
    ]
    baseline_rates = {}
    cores = count_available_cores()
    for jobs in (1, cores):
        with open_threads(jobs) as mapper:
            start = time.perf_counter()
            list(mapper(lambda feed: session.run(None, feed), inputs))
            baseline_rates[jobs] = seconds / (time.perf_counter() - start) / jobs

    extractor.extract_speech(audio[0], SAMPLE_RATE)
    with open_threads() as mapper:
        start = time.perf_counter()
        cpu_seconds = time.process_time()
        list(mapper(lambda source: extractor.extract_speech(*read_audio(source)), sources))
        elapsed = time.perf_counter() - start
        cpu_seconds = time.process_time() - cpu_seconds
    for jobs, rate in baseline_rates.items():
        print(f"onnxruntime alone, on ready filter banks: {rate:.0f} × real time on each of {jobs}")
    print(f"sre, from the files: {seconds / elapsed / cores:.0f} × real time on each of {cores}")
    print(f"The cores were busy {cpu_seconds / elapsed / cores:.0%} of the time.")


if __name__ == "__main__":
    main()
