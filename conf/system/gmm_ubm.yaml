class: sre.systems.gmm_ubm:GmmUbm
relevance: ${relevance}
top_gaussians: 10
