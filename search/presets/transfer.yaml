# Fine-tuning against training from scratch (De Waele et al., section 4.4). Needs source=MODEL.
task: recommender
space:
  site: each
  train_spectra: [50, 100, 250, 500, 1000]
  start: [source, scratch]
  lr: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3]
  max_epochs: 250
  checks_per_epoch: 1
seeds: 5
best_per: [start]
