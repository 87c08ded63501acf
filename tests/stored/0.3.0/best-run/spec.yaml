task: families
space:
  pooling: 1
  classifier:
    mlp: {size: S, lr: 0.003, max_epochs: 10}
    lightgbm: {trees: 10, leaves: 4}
    extra_trees: {trees: 6, min_samples_leaf: 5}
    random_forest: {trees: 6, min_samples_leaf: 5}
    logistic: {C: 0.01}
seeds: 1
seed: 0
folds: 2
best_per: []
sampler: grid
ensemble: true
metric: weighted_pair_auc
resources: {cpus: 1}
checkpoint_seconds: 180.0
pruning: none
