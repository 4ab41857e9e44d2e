# What is done to the evaluated audio: seconds, room, snr, noise, band and codec.
side: test             # or enrol, both
calibration: matched   # or clean, which leaves the development set as it is
