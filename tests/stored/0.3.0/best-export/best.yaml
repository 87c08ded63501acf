# Winner: validation weighted_pair_auc 0.818047 on simulated data c1f3912bc4ae.
task: families
space: {classifier: mlp, scaling: centred, lr: 0.003, max_epochs: 10, pooling: 1,
  power: 0.5, size: S, dropout: 0.2, input_dropout: 0.3, shift: 0.0, 
    height_noise: 0.0, weight_decay: 0.01, averaging: 0.7, batch_size: 128, 
    patience: 10}
seeds: 1
seed: 0
folds: 2
best_per: []
sampler: grid
metric: weighted_pair_auc
resources: {cpus: 1, gpus: 0.0}
checkpoint_seconds: 180.0
pruning: none
