"""Every registered network, as parameters of the recommender."""

from amr_models.hardware.check import OPTIONAL_STEP_PARAMS
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import NO_EMBEDDER
from amr_models.recommender.spectrum_embedders import SPECTRUM_EMBEDDERS

NETWORKS = [{"embedder": name} for name in (*EMBEDDERS, NO_EMBEDDER)] + [
    {"spectrum_embedder": name} for name in SPECTRUM_EMBEDDERS if name != "mlp"
]
NETWORKS.append(OPTIONAL_STEP_PARAMS)


def format_network_id(network):
    return "-".join(map(str, network.values()))
