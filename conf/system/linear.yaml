class: sre.systems.linear:Linear
rank: ${rank}
iterations: 20
relevance: ${relevance}
seed: ${seed}
