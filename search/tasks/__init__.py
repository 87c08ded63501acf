"""Search tasks: the data, trainer and test evaluation of each kind of model."""
