"""Systems on pretrained embeddings: from files, an ONNX network or a plug-in extractor.

Stored configs and models name this module in their `class`, so it keeps its name.
"""

from typing import ClassVar

from pydantic import Field

from sre.frontend.embedding import EmbeddingExtractor
from sre.frontend.embedding_files import EmbeddingFiles
from sre.frontend.network import OnnxExtractor
from sre.systems.base import BackgroundModel, Batch
from sre.systems.vectors import VectorSystem
from sre.utils.arrays import Array
from sre.utils.options import Options


def read_batch_embeddings(background: BackgroundModel, batch: Batch) -> Array:
    return batch.embeddings()


class Vectors(VectorSystem):
    uses_ubm = False
    extractor_class: ClassVar[type[Options]] = EmbeddingFiles
    embed = read_batch_embeddings

    length_norm: bool = True
    shrinkage: float | None = Field(None, gt=0, le=1)
    adapt: str | None = "corpus"


class Network(Vectors):
    extractor_class = OnnxExtractor


class PluginEmbeddings(Vectors):
    """The back end of a system whose `class` is a plug-in EmbeddingExtractor."""

    extractor_class = EmbeddingExtractor
