seconds: 10
noise: babble
snr: 0
