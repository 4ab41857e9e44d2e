class: sre.systems.cosine:Cosine
rank: ${rank}
iterations: 20
relevance: ${relevance}
seed: ${seed}
