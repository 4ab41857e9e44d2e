class: sre.systems.eigenchannel:Eigenchannel
compensation: ${compensation}
top_gaussians: 10
rank: ${rank}
iterations: 20
relevance: ${relevance}
seed: ${seed}
