seconds: 3
