norms: [none, z, t, zt, s, as]
