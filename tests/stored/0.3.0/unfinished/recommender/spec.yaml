task: recommender
space:
  size: S
  embedder: onehot
  lr: [0.001, 0.01]
  batching: spectra
  max_epochs: 3
seeds: 1
seed: 0
best_per: []
sampler: grid
metric: spectrum_auc
resources: {cpus: 1}
checkpoint_seconds: 180.0
pruning: none
