# TPE over what the paper leaves fixed, with the embedders that cost nothing.
task: recommender
space:
  embedder: [onehot, morgan, lingo]
  size: [S, M, L, XL]
  scaling: [none, global, standard]
  lr: {low: 1e-5, high: 5e-3, log: true}
  dropout: {low: 0, high: 0.6}
  weight_decay: {low: 1e-4, high: 1, log: true}
  batching:
    pairs:
    # An epoch of spectra is short. This brings both kinds to a rung after about as many steps.
    spectra: {checks_per_epoch: 1}
  batch_size: [32, 64, 128, 256, 512]
seeds: 5
sampler: tpe
trials: 60
