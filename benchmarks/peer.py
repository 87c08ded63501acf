"""Train the authors' package, `maldi-nn`, on the project's arrays.

It receives prebuilt batches, without its DataLoader and Lightning, which can only reduce its time.
"""

from collections.abc import Iterator

import numpy as np
import torch
from bio_attention.attention import Attention
from maldi_nn.models import AMRModel
from maldi_nn.utils import drug as encoders
from maldi_nn.utils.data import batch_collater
from maldi_nn.utils.metrics import ic_roc_auc
from rdkit import RDLogger

from amr_models.recommender.batches import Schedule
from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import SIZES, RecommenderParams
from data_prep.spectra.dataset import LabelledSpectra

BATCH_SIZE = 128

RDLogger.DisableLog("rdApp.warning")


def _build_drug_branch(params: RecommenderParams, smiles: list[str]) -> tuple[str, object, dict]:
    """Return the peer's embedder name, its encoder, and its training script's settings."""
    embedder = params.embedder
    if embedder == "onehot":
        return "onehot", encoders.SmilesToIndex(smiles), {"num_drugs": len(smiles), "dim": 64}
    linear_settings = {"n_outputs": 64, "layer_dims": []}
    if embedder == "morgan":
        return (
            "ecfp",
            encoders.SmilesToECFP(smiles, params.bits, 4),
            linear_settings | {"n_inputs": params.bits},
        )
    if embedder == "lingo":
        return (
            "kernel",
            encoders.SmilesToLINGOKernel(smiles),
            linear_settings | {"n_inputs": len(smiles)},
        )
    if embedder == "image":
        image_encoder = encoders.SmilesToImage(smiles, (128, 128), normalize=True, inverse=True)
        return "img", image_encoder, {"kernel_size": params.kernel, "hidden_dim": params.width}
    string_encoder = encoders.SmilesToDEEPSmilesAlphabet(smiles)
    name, settings = {
        "cnn": ("cnn", {"kernel_size": params.kernel, "dim": params.width}),
        "gru": ("gru", {"hidden_dim": 64, "bidirectional": params.bidirectional}),
        "transformer": ("trf", {"dim": 64, "depth": 4}),
    }[embedder]
    return name, string_encoder, settings | {"vocab_size": len(string_encoder.alphabet_dict)}


class MaldiNnTrainer:
    def __init__(
        self, training_data: SpectraData, params: RecommenderParams, seed: int, device: str = "cpu"
    ) -> None:
        self.training_data = training_data
        self.params = params
        self.seed = seed
        self.device = device
        smiles = list(training_data.provenance.drugs.values())
        name, encode, settings = _build_drug_branch(params, smiles)
        self._drugs = [encode(text) for text in smiles]
        torch.manual_seed(seed)
        spectrum_settings = {"n_outputs": 64, "layer_dims": list(SIZES[params.size])}
        self.model = AMRModel(
            "mlp", name, spectrum_settings, settings, params.lr, scaled_dot_product=True
        ).to(device)
        for module in self.model.modules():
            # The paper describes no dropout of attention weights, and it doubles the peer's step.
            if isinstance(module, Attention):
                module.dropout = 0.0
        self.optimizer = self.model.configure_optimizers()[0][0]

    def build_batch(self, split: LabelledSpectra, rows: np.ndarray) -> dict[str, torch.Tensor]:
        drugs = batch_collater([{"drug": self._drugs[drug]} for drug in split.drug[rows]])["drug"]
        tensors = {
            "intensity": torch.from_numpy(split.intensities[split.spectrum[rows]]),
            "drug": drugs,
            "label": torch.from_numpy(split.resistant[rows]),
        }
        return {name: tensor.float().to(self.device) for name, tensor in tensors.items()}

    def train_step(self, batch: dict[str, torch.Tensor]) -> None:
        self.model.train()
        self.optimizer.zero_grad()
        logits = self.model(batch)
        torch.nn.functional.binary_cross_entropy_with_logits(logits, batch["label"]).backward()
        self.optimizer.step()

    @torch.no_grad()
    def predict(self, batch: dict[str, torch.Tensor]) -> np.ndarray:
        return self.model.eval()(batch).cpu().numpy()

    def compute_logits(self, labels: LabelledSpectra) -> np.ndarray:
        batches = np.array_split(np.arange(len(labels.drug)), 1 + len(labels.drug) // 1024)
        return np.concatenate([self.predict(self.build_batch(labels, rows)) for rows in batches])

    def run_checks(self) -> Iterator[tuple[float, bool]]:
        """Train until it stops early. Yields each validation score, and whether it is the best."""
        split = self.training_data.split
        params = self.params
        schedule = Schedule.from_params(len(split.train.drug), params)
        best_score = -np.inf
        checks_without_improvement = 0
        for step, rows in enumerate(
            schedule.get_batches(1000 + self.seed, 0, schedule.total_steps), 1
        ):
            self.optimizer.param_groups[0]["lr"] = params.lr * min(1, step / schedule.warm_up_steps)
            self.train_step(self.build_batch(split.train, rows[rows < schedule.example_count]))
            if step % schedule.validation_interval == 0:
                score = compute_peer_metric(self.compute_logits(split.val), split.val)
                yield score, score > best_score
                checks_without_improvement = (
                    0
                    if score > best_score
                    else checks_without_improvement + (step > schedule.warm_up_steps)
                )
                best_score = max(best_score, score)
                if checks_without_improvement == params.patience:
                    return


def compute_peer_metric(logits: np.ndarray, val: LabelledSpectra) -> float:
    # The peer groups labels by the spectrum's path.
    paths = np.array([f"DRIAMS-A/2018/{row:036}.txt" for row in range(len(val.species))])
    return ic_roc_auc(logits, val.resistant.astype(np.float32), paths[val.spectrum], None)[0]
