task: baselines
space:
  pair: Escherichia coli + Ceftriaxone
  classifier:
    logistic: {C: 1}
    xgboost: {trees: 5}
    lightgbm: {trees: 5}
    random_forest: {trees: 5}
seeds: 1
seed: 0
best_per: []
sampler: grid
metric: pair_auc
resources: {cpus: 1}
checkpoint_seconds: 180.0
pruning: none
