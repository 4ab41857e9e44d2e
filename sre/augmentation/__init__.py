"""Data augmentation: noise, reverberation, codecs, speed perturbation and cropping."""
