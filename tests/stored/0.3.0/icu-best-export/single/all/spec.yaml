# Winner: validation average_precision 0.363719 on simulated data 418fda18f7e2.
task: icu-families
space: {classifier: extra_trees, trees: 200, min_samples_leaf: 10, 
    features_power: 0.5, features: all, history: totals}
seeds: 1
seed: 0
folds: 2
best_per: []
sampler: grid
metric: average_precision
resources: {cpus: 1, gpus: 0.0}
checkpoint_seconds: 180.0
pruning: none
