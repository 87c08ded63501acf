# The paper's 216 configurations, chosen by 5 × 5 folds and tested on the locked third.
task: icu
space:
  features: all
  hidden: [5, 7, 10]
  dropout: [0.2, 0.35, 0.5]
  loss:
    bce:
    undersample:
    balanced: {alpha: [0.5, 0.66, 0.75, 0.83, 0.875, 0.91]}
    focal: {alpha: [0.2, 0.4, 0.6, 0.8], gamma: [0.25, 0.5, 1, 2]}
seeds: 5
folds: 5
metric: average_precision
pruning: {first_rung: 3}  # Fits last about twenty epochs.
