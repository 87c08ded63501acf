"""The LSTM and classifiers of ICU windows in one search, and their ensembles."""
