# A first answer in minutes: the two best drug embedders of the paper, on its smallest network.
task: recommender
space:
  embedder: [morgan, onehot]
  size: S
  lr: [1e-4, 5e-4, 1e-3]
  batching: spectra
seeds: 3
