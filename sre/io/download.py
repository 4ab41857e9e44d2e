"""Download and unpack archives, safely under interruption and concurrent runs."""

import tarfile
from pathlib import Path

from filelock import FileLock

from sre.errors import InputError
from sre.utils import atomic_files
from sre.utils.logging import console, log

TIMEOUT_SECONDS = 60


def download_archive(url: str, sha256: str, directory: Path, member: str) -> None:
    """Create `directory / member`, if it is missing, from the tar archive at `url`.

    Nothing is unpacked unless the archive has the checksum `sha256`.
    """
    if (directory / member).is_dir():
        return
    import pooch  # slow to import

    pooch.get_logger().setLevel("WARNING")
    name = url.rpartition("/")[2]
    try:
        with FileLock(directory / ".lock"):
            if not (directory / member).is_dir():  # another run may have held the lock
                log.info(f"Downloading {url}")
                downloader = pooch.HTTPDownloader(
                    console.is_terminal, 2**20, timeout=TIMEOUT_SECONDS
                )
                pooch.retrieve(url, f"sha256:{sha256}", name, directory, downloader=downloader)
                _unpack_archive(directory / name, directory, member)
                (directory / name).unlink()
    except (OSError, ValueError, tarfile.TarError) as error:
        raise InputError(
            f"Cannot download {url} to {directory}: {error}\nRun the same command again, set "
            "corpus.mirror to another copy, or unpack the archives yourself and set corpus.root."
        ) from error


def _unpack_archive(archive: Path, directory: Path, member: str) -> None:
    """Unpack to a staging directory, then move `member`'s sibling files, and `member` last."""
    staging = directory / ".unpacking"
    atomic_files.remove_directory(staging)
    with tarfile.open(archive, "r|*") as tar:
        tar.extractall(staging, filter="data")
    (directory / member).parent.mkdir(parents=True, exist_ok=True)
    for path in [*filter(Path.is_file, (staging / member).parent.iterdir()), staging / member]:
        path.replace((directory / member).parent / path.name)
    atomic_files.remove_directory(staging)
