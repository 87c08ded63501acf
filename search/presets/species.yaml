# A recommender for each common species (De Waele et al., section 4.2).
task: recommender
space:
  species: top25
  embedder: morgan
  size: M
  lr: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3]
  checks_per_epoch: 4
seeds: 5
