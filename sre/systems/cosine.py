"""Compensated supervectors, by default compared by their cosine."""

from sre.systems.channels import ChannelTraining, embed_supervectors
from sre.systems.vectors import VectorSystem


class Cosine(VectorSystem):
    trainers = (ChannelTraining,)
    embed = embed_supervectors
