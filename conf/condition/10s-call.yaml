seconds: 10
room: 0.3
noise: babble
snr: 15
band: telephone
codec: g726@16
