# Matrouf's front end with feature warping over 3 s.
based_on: lfcc
normalise: warp
