"""A pretrained network's ONNX file, from a local path or the Hugging Face hub."""

import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from sre.errors import InputError
from sre.io.paths import expand_user
from sre.utils.logging import log

MAX_BYTES = 2**31  # ONNX's own limit for one file
MIN_ONNXRUNTIME = (1, 29)  # earlier versions compute AveragePool incorrectly in CAM++


class HubFile(NamedTuple):
    name: str  # owner/repository/file
    sha256: str
    description: str = "of a size that is not known here"
    revision: str | None = None  # None is the default branch


PRETRAINED_MODELS = {
    "campplus": HubFile(
        "csukuangfj/speaker-embedding-models/"
        "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
        "3D-Speaker's CAM++, 28 MB, Apache-2.0",
        "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    )
}


def read_onnx_model(
    model: str, sha256: str | None, revision: str | None = None
) -> tuple[bytes, Path]:
    """Return the contents and path of the local or hub file `model`, verified by `sha256`."""
    path = expand_user(model)
    if not path.is_file():
        known = next(
            (file for alias, file in PRETRAINED_MODELS.items() if model in (alias, file.name)), None
        )
        if not known and not (sha256 and model.count("/") >= 2 and not path.is_absolute()):
            raise InputError(
                f"There is no file {path.absolute()}. Set the system's model to an ONNX file, to "
                f"{' or '.join(PRETRAINED_MODELS)}, or to a hub's owner/repository/file along "
                f"with its sha256."
            )
        file = known or HubFile(model, str(sha256))
        file = file._replace(revision=revision or file.revision)
        path = _download_hub_file(file)
        sha256 = sha256 or file.sha256
    if not 0 < path.stat().st_size < MAX_BYTES:
        raise InputError(f"{path} is empty, or larger than the 2 GB that an ONNX file can be.")
    contents = path.read_bytes()
    if sha256 and (actual := hashlib.sha256(contents).hexdigest()) != sha256.lower():
        raise InputError(
            f"{path} has the SHA-256 {actual}, not {sha256}, so it is not used. Delete it and "
            "fetch it again, or correct the system's sha256."
        )
    return contents, path


def _download_hub_file(file: HubFile) -> Path:
    hub = import_extra("huggingface_hub")
    owner, repository, filename = file.name.split("/", 2)
    location = f"{owner}/{repository}", filename
    try:
        if isinstance(cached := hub.try_to_load_from_cache(*location, revision=file.revision), str):
            return Path(cached)
        log.info(f"  Downloading {file.name} ({file.description}) from the Hugging Face hub")
        return Path(hub.hf_hub_download(*location, revision=file.revision))
    except Exception as error:  # the hub's client raises exceptions of several libraries
        url = hub.hf_hub_url(*location, revision=file.revision)
        raise InputError(
            f"Cannot download {file.name} ({file.description}): "
            f"{str(error).splitlines()[0]}\nFetch it elsewhere from {url}, and give "
            f"system.network.model=FILE."
        ) from error


def import_onnxruntime() -> Any:
    """Return onnxruntime with telemetry disabled. Raise InputError below MIN_ONNXRUNTIME."""
    onnxruntime = import_extra("onnxruntime")
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < MIN_ONNXRUNTIME:
        minimum = ".".join(map(str, MIN_ONNXRUNTIME))
        raise InputError(
            f"onnxruntime {onnxruntime.__version__} computes incorrect embeddings. Upgrade "
            f"onnxruntime or onnxruntime-gpu to {minimum} or later."
        )
    onnxruntime.disable_telemetry_events()  # the caller may have imported it before sre
    return onnxruntime


def import_extra(name: str) -> Any:
    """Return a module of the extra `neural`. Under run.sh, the extra is installed on demand."""
    if not importlib.util.find_spec(name) and (installer := os.environ.get("SRE_INSTALLER")):
        subprocess.run([installer, "neural"], check=False)
        importlib.invalidate_caches()
    if not importlib.util.find_spec(name):
        raise InputError(
            f"A network needs {name}. In the project directory, run `tools/install.sh neural`, or "
            "`pip install '.[neural]'` in an environment of your own."
        )
    return importlib.import_module(name)
