class: sre.systems.jfa:JointFactorAnalysis
training: ${training}
rank: ${rank}
speaker_rank: ${speaker_rank}
diagonal: true              # false holds d at 0
iterations: 10
minimum_divergence: false   # a step after each joint iteration
max_recordings: 10          # of each speaker, in joint training
relevance: ${relevance}     # d starts at 1 / sqrt(τ)
seed: ${seed}
# d_floor: 0                # the least d, as a share of 1 / sqrt(τ)
# max_decoupled_recordings: null
