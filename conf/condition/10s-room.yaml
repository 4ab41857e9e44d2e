seconds: 10
room: 0.6
