# The protocol of Martínez-Agüero et al. (2020): in each of 20 partitions, 5 folds choose a
# configuration for each strategy and feature set by F1 at a threshold of one half.
task: icu
space:
  features: [antibiotics, all]
  hidden: [5, 7, 10]
  dropout: [0.2, 0.35, 0.5]
  loss:
    bce:
    undersample:
    balanced: {alpha: [0.5, 0.66, 0.75, 0.83, 0.875, 0.91]}
    focal: {alpha: [0.2, 0.4, 0.6, 0.8], gamma: [0.25, 0.5, 1, 2]}
  threshold: half
seeds: 1
folds: 5
partitions: 20
best_per: [features, loss]
metric: f1
pruning: none
