# Table 2 of Matrouf et al., 2007.
over:
  rank: [0, 20, 40, 60, 80, 100]
with:
  systems: [eigenchannel]
  norms: [none]
