task: icu
space:
  hidden: [2, 3]
  max_epochs: 3
seeds: 1
seed: 0
folds: 2
best_per: []
sampler: grid
metric: average_precision
resources: {cpus: 1}
checkpoint_seconds: 180.0
pruning: none
