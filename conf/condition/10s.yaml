seconds: 10
