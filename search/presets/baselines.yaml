# A classifier for each common species-drug pair (De Waele et al., section 4.3 and appendix B.2.2).
task: baselines
space:
  pair: top200
  classifier:
    logistic: {scaling: [none, standard], C: [0.001, 0.01, 0.1, 1, 10, 100, 1000]}
    xgboost: {lr: [0.001, 0.01, 0.1, 1], trees: [25, 50, 100, 200]}
    mlp-S: &mlp {lr: [1e-5, 5e-5, 1e-4, 5e-4]}
    mlp-M: *mlp
    mlp-L: *mlp
    mlp-XL: *mlp
seeds: 1
best_per: [classifier]
metric: pair_auc
pruning: none  # One seed's early curve is noise: ASHA changed half of the MLPs' choices.
