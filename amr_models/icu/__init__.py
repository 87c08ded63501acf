"""An LSTM that predicts multidrug resistance in the ICU (Martínez-Agüero et al. 2020)."""
