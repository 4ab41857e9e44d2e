seconds: 10
noise: pink
snr: 20
