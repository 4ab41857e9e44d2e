seconds: 1
