task: icu-families
space:
  classifier:
    lstm: {hidden: 3, max_epochs: 15}
    logistic: {C: 0.01}
    lightgbm: {trees: 10, leaves: 3}
    extra_trees: {trees: 5, min_samples_leaf: 10}
seeds: 1
seed: 0
folds: 2
best_per: []
sampler: grid
ensemble: true
metric: average_precision
resources: {cpus: 1}
checkpoint_seconds: 180.0
pruning: none
