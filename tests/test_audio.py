import csv
import hashlib
import io
import pickle
import socket
import struct
import subprocess
import sys

import av
import kaldiio
import numpy as np
import pytest
import soundfile
import soxr

from sre.errors import AmbiguousChannelError, InputError, TruncatedFileError
from sre.io.audio import ffmpeg
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.io.kaldi_archive import read_features

RATE = 16_000
FORMATS = {
    "a.wav": {},
    "a.rf64": {},
    "a.aiff": {},
    "a.flac": {},
    "a.sph": {"format": "NIST"},
    "a.ogg": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
    "a.mp3": {},
    "a.w64": {},
    "a.caf": {},
}
THROUGH_FFMPEG = {"a.m4a": "aac", "a.webm": "libopus", "a.wv": "wavpack"}
LOSSY = ("a.ogg", "a.opus", "a.mp3", "a.m4a", "a.webm")
CASES = """browser-named.wav browser.webm call.amr g722-inside.wav gsm.wav joined.mp3 joined.ogg
joined.opus memo.m4a mp3-inside.wav stereo-dither.flac stereo-twice.opus"""
EXACT_CASES = "comment.sph flac-inside.ogg piped.flac stereo-left.flac unfilled-sizes.wav"


def make_source(path, **settings):
    return Source((str(path),), **settings)


@pytest.fixture
def tone():
    seconds = np.arange(3 * RATE) / RATE
    return (np.round(8000 * np.sin(2 * np.pi * (200 + 50 * seconds) * seconds)) / 2**15).astype("f")


@pytest.fixture
def write_audio(tmp_path):
    def write_audio(name, samples, rate=RATE, **options):
        if name in THROUGH_FFMPEG:
            encode_with_ffmpeg(tmp_path / name, THROUGH_FFMPEG[name], samples)
        else:
            soundfile.write(tmp_path / name, samples, rate, **FORMATS.get(name, options))
        return tmp_path / name

    return write_audio


def encode_with_ffmpeg(path, codec, samples, video_seconds=0):
    options = {"movflags": "faststart"} if path.suffix == ".m4a" else {}  # a truncated file opens
    with av.open(str(path), "w", options=options) as file:
        video = video_seconds and file.add_stream("mpeg4", 1, width=16, height=16)
        audio = file.add_stream(
            codec, RATE, layout="mono", **({"format": "fltp"} if codec == "wavpack" else {})
        )
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux(audio.encode(frame) + audio.encode(None))
        for _ in range(video_seconds):
            file.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"))))
    return path


@pytest.mark.parametrize("name", (CASES + " " + EXACT_CASES).split())
def test_read_audio_decodes_common_files(name, shared_data):
    directory = shared_data / "cases/audio"
    reference, _ = soundfile.read(directory / "reference.wav", dtype="f")
    samples, rate = read_audio(make_source(directory / name))
    span, _ = read_audio(make_source(directory / name, start=1.5, end=2.5))
    np.testing.assert_allclose(span, samples[3 * rate // 2 : 5 * rate // 2], atol=0.02)
    if name in EXACT_CASES.split():
        np.testing.assert_array_equal(samples, reference)
    assert len(samples) / rate == pytest.approx(3, abs=0.1)
    # Codecs delay and distort, so compare the energy envelopes.
    both = soxr.resample(reference, RATE, 8000), soxr.resample(samples, rate, 8000)
    first, second = (np.convolve(x[:23_500] ** 2, np.ones(400))[::50] ** 0.5 for x in both)
    assert max(np.corrcoef(first[:400], second[k : k + 400])[0, 1] for k in range(15)) > 0.9


def test_read_audio_sphere_matches_checksum(shared_data):
    with (shared_data / "sphere/expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert len(rows) == 18
    for row in rows:
        for channel in range(int(row["channels"])):
            source = make_source(shared_data / "sphere" / row["file"], channel=channel)
            samples, rate = read_audio(source)
            digest = hashlib.sha256((samples * 2**15).astype("<i2").tobytes()).hexdigest()
            assert digest == row[f"sha256_channel_{'AB'[channel]}"], row["file"]
            assert rate == int(row["rate"])


def test_read_audio_shorten_span(shared_data):
    source = make_source(shared_data / "sphere/123_2ulaw_shn.sph", channel=1)
    span, _ = read_audio(source._replace(start=0.5, end=1.0))
    np.testing.assert_array_equal(span, read_audio(source)[0][10_000:20_000])


def test_read_audio_rejects_truncated_shorten(shared_data, tmp_path):
    whole = (shared_data / "sphere/123_2ulaw_shn.sph").read_bytes()
    for size in (500, 1024, 1030, len(whole) // 2):
        (tmp_path / "cut.sph").write_bytes(whole[:size])
        with pytest.raises(TruncatedFileError, match=r"cut\.sph"):
            read_audio(make_source(tmp_path / "cut.sph", channel=0))


@pytest.mark.parametrize("name", [*FORMATS, "a.m4a", "a.wv"])
def test_read_audio_samples_and_span(name, write_audio, tone):
    path = write_audio(name, tone)
    samples, rate = read_audio(make_source(path))
    assert (samples.dtype, rate) == (np.float32, RATE)
    allowed_error = 0.02 if name in LOSSY else 0
    assert np.sqrt(np.mean((samples[: len(tone)] - tone) ** 2)) <= allowed_error
    span, _ = read_audio(make_source(path, start=1.25, end=2.0))
    assert np.sqrt(np.mean((span - tone[20_000:32_000]) ** 2)) <= allowed_error


@pytest.mark.parametrize("name", [*FORMATS, *THROUGH_FFMPEG])
def test_read_audio_rejects_truncated_file(name, write_audio, tone, rng):
    path = write_audio(name, tone)
    whole = path.read_bytes()
    for size in [0, 20, len(whole) - 40, *rng.integers(len(whole) - 40, size=25)]:
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=name):
            read_audio(make_source(path))


def test_read_audio_mp3_without_length(write_audio, tone):
    path = write_audio("cbr.mp3", tone, bitrate_mode="CONSTANT", compression_level=0.5)
    path.write_bytes(path.read_bytes().replace(b"Info", bytes(4), 1))
    assert len(read_audio(make_source(path))[0]) == pytest.approx(len(tone), rel=0.1)


def test_read_audio_beyond_stated_size(write_audio, tone, rng):
    loud_then_silent = np.r_[rng.normal(0, 0.1, RATE), np.zeros(20 * RATE)]
    mp3 = write_audio("vbr.mp3", loud_then_silent, bitrate_mode="VARIABLE", compression_level=0.3)
    data = mp3.read_bytes()
    mp3.write_bytes(data[data.find(data[:2], 100) :])  # without the frame that gives the length
    assert len(read_audio(make_source(mp3))[0]) / RATE == pytest.approx(21, abs=0.2)
    wav = write_audio("a.wav", tone)
    data = bytearray(wav.read_bytes())
    for size in (0, 100, 60_000):
        data[4:8], data[40:44] = struct.pack("<I", size + 36), struct.pack("<I", size)
        wav.write_bytes(data)
        np.testing.assert_array_equal(read_audio(make_source(wav))[0], tone)


def test_read_audio_ignores_trailing_tag(write_audio, tone):
    path = write_audio("a.wav", tone)
    path.write_bytes(path.read_bytes() + b"ID3" + bytes(range(256)) * 100)
    np.testing.assert_array_equal(read_audio(make_source(path))[0], tone)


@pytest.mark.parametrize("chunk", [b"_PMX", b"iXML", b"JUNK", b"cue "])
def test_read_audio_ignores_trailing_chunk(chunk, write_audio, tone):
    path = write_audio("a.wav", tone)
    path.write_bytes(path.read_bytes() + chunk + struct.pack("<I", 6000) + b"<x/>" * 1500)
    np.testing.assert_array_equal(read_audio(make_source(path))[0], tone)


def test_read_audio_accepts_padding_and_sphere_without_count(write_audio, tone):
    mp3, sphere = write_audio("a.mp3", tone), write_audio("a.sph", tone)
    expected = read_audio(make_source(mp3))[0]
    mp3.write_bytes(mp3.read_bytes() + bytes(3000))
    np.testing.assert_array_equal(read_audio(make_source(mp3))[0][: len(tone)], expected)
    sphere.write_bytes(sphere.read_bytes().replace(b"sample_count", b"other_things"))
    np.testing.assert_array_equal(read_audio(make_source(sphere))[0], tone)


@pytest.mark.parametrize("name", ["a.ogg", "a.opus", "a.mp3", "a.flac"])
def test_read_audio_concatenated_files(name, write_audio, tone):
    mono, stereo = (
        write_audio(name, tone).read_bytes(),
        write_audio(name, np.c_[tone, tone], 8000).read_bytes(),
    )
    (path := write_audio(name, tone)).write_bytes(mono + stereo + mono)
    samples, rate = read_audio(make_source(path))
    tolerance = 0.5 if name == "a.mp3" else 0.05  # MP3 adds padding
    assert len(samples) / rate == pytest.approx(12, abs=tolerance)
    for data in (mono + mono[:-500], mono[: len(mono) // 2] + mono):
        path.write_bytes(data)
        with pytest.raises(TruncatedFileError):
            read_audio(make_source(path))


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
def test_read_audio_video_longer_than_audio(name, tmp_path, tone):
    samples, rate = read_audio(
        make_source(encode_with_ffmpeg(tmp_path / name, "aac", tone, video_seconds=8))
    )
    assert len(samples) / rate == pytest.approx(3, abs=0.1)


def test_read_audio_caches_decoding_until_modified(write_audio, tone, monkeypatch):
    calls = []
    transcode = ffmpeg.transcode
    monkeypatch.setattr(ffmpeg, "transcode", lambda parts: calls.append(1) or transcode(parts))
    for count, samples in enumerate([tone, tone[::-1] / 2], 1):
        path = write_audio("a.wv", samples)
        spans = [read_audio(make_source(path, start=n, end=n + 1))[0] for n in range(3)]
        np.testing.assert_array_equal(np.concatenate(spans), samples)
        assert len(calls) == count


def test_read_audio_does_not_follow_playlist(write_audio, tone, tmp_path, monkeypatch):
    monkeypatch.chdir(write_audio("a.mp3", tone).parent)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
        for text in (hls.format("a.mp3"), hls.format(url), "ffconcat version 1.0\nfile a.mp3\n"):
            (tmp_path / "list.m3u8").write_text(text)
            with pytest.raises(InputError, match="not audio"):
                read_audio(make_source(tmp_path / "list.m3u8"))
        with pytest.raises(InputError, match="No such file"):
            read_audio(make_source(url))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_read_audio_accepts_non_utf8_tag(tone):
    with soundfile.SoundFile(wav := io.BytesIO(), "w", RATE, 1, "GSM610", format="WAV") as file:
        file.title = "Cafe"
        file.write(tone)
    samples, _ = read_audio(make_source("tagged"), wav.getvalue().replace(b"Cafe", b"Caf\xe9"))
    assert len(samples) == len(tone)


def test_read_audio_detects_format_from_contents(write_audio, tone, tmp_path):
    path = write_audio("a.flac", tone).rename(tmp_path / "a.raw")
    np.testing.assert_array_equal(read_audio(make_source(path))[0], tone)


def test_read_audio_accepts_piped_wav(write_audio, tone):
    path = write_audio("a.wav", tone)
    wav = bytearray(path.read_bytes())
    wav[4:8] = wav[40:44] = b"\xff" * 4
    path.write_bytes(wav)
    np.testing.assert_array_equal(read_audio(make_source(path))[0], tone)


def test_read_audio_selects_channel(write_audio, tone):
    stereo = write_audio("stereo.wav", np.c_[tone, tone[::-1]])
    np.testing.assert_array_equal(read_audio(make_source(stereo, channel=1))[0], tone[::-1])
    with pytest.raises(AmbiguousChannelError, match="channel is A or B") as error:
        read_audio(make_source(stereo))
    assert (error.value.path, error.value.channel_count) == (str(stereo), 2)
    with pytest.raises(InputError, match=r"a\.wav.*channel B"):
        read_audio(make_source(write_audio("a.wav", tone), channel=1))


def test_read_audio_detects_single_speaker_channel(write_audio, librispeech_clips, rng):
    for speech, other in zip(librispeech_clips[:6], librispeech_clips[6:], strict=False):
        noise = rng.normal(0, 1e-4, len(speech))
        for second in (
            0 * speech,
            noise,
            speech / 3 + noise,
            -speech / 2,
            np.roll(speech, 12) / 2,
        ):
            path = write_audio("one.wav", np.c_[second, speech], subtype="FLOAT")
            np.testing.assert_array_equal(read_audio(make_source(path))[0], speech)
        other = other * speech.std() / other.std()
        turn = np.arange(len(speech)) < 8 * RATE
        mixes = [
            (speech, other / 20),
            (speech + other / 3, other + speech / 3),
        ]
        for pair in [
            *mixes,
            (speech, speech + other * ~turn),
            (speech * turn, other * ~turn),
        ]:
            path = write_audio("two.wav", np.column_stack(pair), subtype="FLOAT")
            for span in ({}, {"start": 0, "end": 2}):
                with pytest.raises(AmbiguousChannelError):
                    read_audio(make_source(path, **span))


def test_read_audio_concatenates_paths(write_audio, tone):
    paths = (str(write_audio("a.flac", tone)), str(write_audio("a.wav", -tone)))
    np.testing.assert_array_equal(read_audio(Source(paths))[0], np.r_[tone, -tone])
    np.testing.assert_array_equal(read_audio(Source(paths, start=3.0))[0], -tone)
    with pytest.raises(InputError, match="different rates"):
        read_audio(Source((*paths, str(write_audio("slow.wav", tone, 8000)))))


def test_read_audio_limits_span_overshoot(write_audio, tone):
    path = write_audio("a.wav", tone)
    assert len(read_audio(make_source(path, start=2.0, end=3.2))[0]) == RATE
    for start, end in [(2.0, 4.0), (3.1, 3.2), (2.0, 1.0), (-1.0, 1.0)]:
        with pytest.raises(InputError, match="does not lie within its 3 s"):
            read_audio(make_source(path, start=start, end=end))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_read_audio_rejects_non_finite_samples(value, write_audio, tone):
    tone[100] = value
    with pytest.raises(InputError, match=r"float\.wav.*NaN or infinite"):
        read_audio(make_source(write_audio("float.wav", tone, subtype="FLOAT")))


def test_read_audio_scales_loud_floats(write_audio, tone):
    samples, _ = read_audio(make_source(write_audio("float.wav", tone * 2**15, subtype="FLOAT")))
    np.testing.assert_allclose(samples, tone / np.abs(tone).max(), atol=1e-6)


def test_read_audio_rejects_missing_and_empty_files(write_audio, tmp_path):
    with pytest.raises(InputError, match=r"gone\.wav: No such file"):
        read_audio(make_source(tmp_path / "gone.wav"))
    with pytest.raises(InputError, match=r"a\.wav: it holds no samples"):
        read_audio(make_source(write_audio("a.wav", np.zeros(0))))


def build_sphere_header(count, channels=1, rate=8000, size=1024):
    fields = (
        f"sample_count -i {count}\nchannel_count -i {channels}\nsample_rate -i {rate}\n"
        "sample_n_bytes -i 1\nsample_coding -s4 ulaw\nsample_byte_format -s1 1\n"
    )
    return f"NIST_1A\n{size:7}\n{fields}end_head\n".ljust(1024).encode()


@pytest.mark.parametrize(
    "fields", [{"count": 10**12}, {"channels": 5000}, {"rate": 10**9}, {"size": 10**10}]
)
def test_read_audio_rejects_header_over_limits(fields, tmp_path):
    (tmp_path / "a.sph").write_bytes(build_sphere_header(**{"count": 100} | fields) + bytes(100))
    with pytest.raises(InputError, match=r"a\.sph.*claims.*limit"):
        read_audio(make_source(tmp_path / "a.sph"))


def test_read_audio_accepts_three_hours(tmp_path):
    count = 3 * 3600 * 8000
    with (tmp_path / "long.sph").open("wb") as file:
        file.write(build_sphere_header(count))
        file.truncate(1024 + count)
    assert len(read_audio(make_source(tmp_path / "long.sph", start=10_790.0))[0]) == 80_000


def test_read_audio_command_output_and_error(write_audio, tone):
    path = write_audio("a.wav", tone)
    command = make_source(f"cat '{path}'", kind="command")
    np.testing.assert_array_equal(read_audio(command)[0], tone)
    assert read_audio(command)[1] == RATE
    with pytest.raises(InputError, match=r"a\.wav.*exit status 3 \(worn out\)"):
        read_audio(make_source(f"(cat '{path}'; echo worn out >&2; exit 3) | cat", kind="command"))
    with pytest.raises(TruncatedFileError):
        read_audio(make_source(f"head -c 5000 '{path}'", kind="command"))


@pytest.mark.parametrize("options", [{}, {"text": True}, {"compression_method": 2}])
def test_read_features_from_archive(options, tmp_path, rng):
    matrices = {name: rng.normal(size=(20, 4)).astype("f") for name in "ab"}
    kaldiio.save_ark(str(tmp_path / "f.ark"), matrices, scp=str(tmp_path / "f.scp"), **options)
    specifier = (tmp_path / "f.scp").read_text().split()[-1]
    whole = read_features(make_source(specifier, kind="features"))
    np.testing.assert_allclose(whole, matrices["b"], atol=0.05)
    part = read_features(make_source(f"{specifier}[2:5,1:2]", kind="features"))
    np.testing.assert_array_equal(part, whole[2:6, 1:3])

    (tmp_path / "f.ark").write_bytes((tmp_path / "f.ark").read_bytes()[:-12])
    with pytest.raises(TruncatedFileError, match=r"f\.ark"):
        read_features(make_source(specifier, kind="features"))


def test_read_features_rejects_command_pickle_and_huge_shape(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_features(make_source(f"touch {tmp_path}/ran |", kind="features"))
    assert not (tmp_path / "ran").exists()
    archive = tmp_path / "f.ark"
    archive.write_bytes(b"a PKL" + pickle.dumps(np.zeros((2, 2))))
    with pytest.raises(InputError, match="no Kaldi matrix"):
        read_features(make_source(f"{archive}:2", kind="features"))
    archive.write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 2**30, 4, 2**30))
    with pytest.raises(InputError, match="limits"):
        read_features(make_source(f"{archive}:2", kind="features"))


def test_reader_imports_no_slow_module():
    code = "import sys, sre.io.audio.reader; print({'pandas', 'scipy', 'kaldiio'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
