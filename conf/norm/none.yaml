norms: [none]
