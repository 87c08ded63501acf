# The drug embedders' own parameters (De Waele et al., appendix B.2.1). Its text does not list the
# kernels, widths and bits that it tried, so these lie around the ones that it chose.
task: recommender
space:
  embedder:
    morgan: {bits: [128, 256, 512, 1024, 2048]}
    cnn:
      - {kernel: [3, 5, 7], width: [32, 64, 128]}
      - {notation: [smiles, selfies]}
    image: {kernel: [3, 5, 7], width: [16, 32, 64]}
    transformer: {positions: [sinusoidal, learned]}
    gru: {bidirectional: [true, false]}
  size: M
  lr: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3]
seeds: 5
best_per: [embedder, bits, notation, kernel, width, positions, bidirectional]
