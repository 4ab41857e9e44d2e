"""sre enrol"""

from argparse import Namespace

from sre.cli._verifier import open_verifier
from sre.inference.identification import enrol
from sre.io.lists.audio_lists import read_speaker_sources


def main(arguments: Namespace) -> None:
    verifier = open_verifier(arguments)
    speaker_sources = read_speaker_sources(arguments.speakers, arguments.channel)
    names = enrol(verifier, speaker_sources, arguments.gallery, arguments.replace)
    print(
        f"Enrolled {len(speaker_sources):,} speakers. {arguments.gallery} now holds {len(names):,}."
    )
