seconds: 10
noise: white
snr: 10
