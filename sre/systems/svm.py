"""Matrouf's SVM on compensated supervectors (eq. 13), with the cohort as negatives."""

from sre.systems.cosine import Cosine
from sre.systems.vectors import Scoring


class Svm(Cosine):
    scoring: Scoring = "svm"
