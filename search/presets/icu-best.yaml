# The best ICU model that the time allows: an ensemble of LSTMs, trees and logistic regressions.
task: icu-families
space:
  classifier:
    lstm:
      hidden: {low: 3, high: 32, log: true}
      dropout: {low: 0.0, high: 0.5}
      lr: {low: 1e-3, high: 2e-2, log: true}
    logistic:
      history: &history [totals, slots]
      C: {low: 1e-4, high: 1, log: true}
    lightgbm:
      history: *history
      lr: {low: 0.01, high: 0.1, log: true}
      trees: {low: 50, high: 600, log: true}
      leaves: {low: 2, high: 16, log: true}
      min_samples_leaf: {low: 5, high: 100, log: true}
      colsample_bytree: {low: 0.05, high: 0.8, log: true}
      reg_lambda: {low: 0.1, high: 100, log: true}
    extra_trees: &forest
      history: *history
      trees: 200
      min_samples_leaf: {low: 2, high: 50, log: true}
      features_power: {low: 0.3, high: 0.8}
    random_forest: *forest
portfolio:
  - {classifier: logistic, C: 0.01}
  - {classifier: lstm, hidden: 10}
  - {classifier: lightgbm, lr: 0.03, trees: 200, leaves: 3, min_samples_leaf: 30, colsample_bytree: 0.3, reg_lambda: 10}
  - {classifier: extra_trees, min_samples_leaf: 10}
  - {classifier: logistic, history: slots, C: 0.003}
  - {classifier: lstm, hidden: 5, dropout: 0.35}
  - {classifier: random_forest, min_samples_leaf: 15}
seeds: 1
folds: 5
sampler: tpe
time_budget: 10m
pruning: none
ensemble: true
