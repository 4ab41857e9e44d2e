norms: [none, z, t, zt]
