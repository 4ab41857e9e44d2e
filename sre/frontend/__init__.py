"""Feature extraction: cepstra, voice activity detection, CMVN and bandwidth detection."""
