# The best model that the time allows: an ensemble of networks, and of classifiers for each pair.
task: families
space:
  classifier:
    mlp: &network
      size: [S, M]
      scaling: [centred, standard]
      power: &power [0.125, 0.25, 0.5]
      lr: {low: 3e-4, high: 1e-2, log: true}
      dropout: {low: 0.0, high: 0.5}
      input_dropout: {low: 0.0, high: 0.7}
      height_noise: {low: 0.0, high: 1.0}
      weight_decay: {low: 1e-3, high: 1, log: true}
      averaging: [0.7, 0.9]
      max_epochs: [5, 15, 100]
      patience: 15
    cnn: *network
    lightgbm:
      screening: &screening {low: 50, high: 2000, log: true}
      lr: {low: 0.01, high: 0.3, log: true}
      trees: {low: 30, high: 1000, log: true}
      leaves: {low: 2, high: 64, log: true}
      min_samples_leaf: {low: 2, high: 50, log: true}
      colsample_bytree: {low: 0.02, high: 0.5, log: true}
      reg_lambda: {low: 0.1, high: 100, log: true}
    extra_trees: &forest
      screening: *screening
      trees: {low: 50, high: 500, log: true}
      min_samples_leaf: {low: 1, high: 10, log: true}
      features_power: {low: 0.3, high: 0.8}
    random_forest: *forest
    logistic:
      screening: *screening
      power: *power
      C: {low: 1e-4, high: 10, log: true}
    kernel_ridge:
      power: *power
      bandwidth: {low: 1, high: 8, log: true}
      ridge_penalty: {low: 1e-3, high: 3, log: true}
portfolio:
  # Chosen by cross-validation on the training rows of real tables.
  - {classifier: kernel_ridge}
  # As `python -m benchmarks.best.portfolio` prints them.
  - {classifier: extra_trees, trees: 200, min_samples_leaf: 5, features_power: 0.4, screening: 200}
  - {classifier: mlp, lr: 0.003, power: 0.25, input_dropout: 0.2, height_noise: 0.8, averaging: 0.9}
  - {classifier: mlp, lr: 0.003, power: 0.25, dropout: 0.0, input_dropout: 0.0, height_noise: 0.3, max_epochs: 5}
  - {classifier: mlp, lr: 0.006, power: 0.25, input_dropout: 0.0, height_noise: 0.5, max_epochs: 15}
  - {classifier: mlp, scaling: standard, lr: 0.0009, power: 0.25, size: M, dropout: 0.1, input_dropout: 0.7, height_noise: 0.4, weight_decay: 0.002, averaging: 0.9}
  - {classifier: lightgbm, lr: 0.04, trees: 200, colsample_bytree: 0.5, reg_lambda: 20.0, leaves: 6, min_samples_leaf: 5, screening: 1000}
  - {classifier: cnn, power: 0.25, dropout: 0.0, input_dropout: 0.5, height_noise: 0.6, weight_decay: 0.001, averaging: 0.9}
  - {classifier: mlp, lr: 0.003, size: M, input_dropout: 0.1, height_noise: 0.7, weight_decay: 0.04, averaging: 0.9}
  - {classifier: extra_trees, trees: 400, min_samples_leaf: 4, features_power: 0.6, screening: 100}
  - {classifier: logistic, C: 2.0, power: 0.125, screening: 1000}
  - {classifier: extra_trees, trees: 300, min_samples_leaf: 5, features_power: 0.8, screening: 2000}
  - {classifier: mlp, scaling: standard, lr: 0.003, power: 0.25, input_dropout: 0.2, height_noise: 0.8, averaging: 0.9}
  - {classifier: lightgbm, lr: 0.03, trees: 400, colsample_bytree: 0.4, reg_lambda: 0.2, leaves: 40, min_samples_leaf: 2, screening: 200}
  - {classifier: mlp, lr: 0.003, power: 0.125, size: M, dropout: 0.3, height_noise: 1.0, weight_decay: 0.9, averaging: 0.9}
  - {classifier: random_forest, trees: 300, screening: 2000}
seeds: 1
sampler: tpe
time_budget: 10m
# A trial that loses alone can still improve the ensemble, and networks stop early by themselves.
pruning: none
ensemble: true
