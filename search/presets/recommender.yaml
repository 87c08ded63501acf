# The search of De Waele et al. (eLife 13:RP93242): 168 trials, 840 fits, 28 winners.
task: recommender
space:
  embedder: [onehot, morgan, cnn, gru, transformer, image, lingo]
  size: [S, M, L, XL]
  lr: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3]
  max_epochs: 50
seeds: 5
best_per: [embedder, size]
sampler: grid
pruning: asha
metric: auto
