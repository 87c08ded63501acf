"""An export's models, each with its calibration, its thresholds, its card and its spec."""

from pathlib import Path

from amr_models.inference.router import CARD_FILE_NAME, SPEC_FILE_NAME, write_router
from amr_models.metrics.scores import ENSEMBLE, SINGLE
from amr_models.serialization import StoredModel
from data_prep.errors import InputError
from search.reports.model_card import format_model_card, format_router_card
from search.results.run_results import RunResults
from search.results.winners import fit_call_rules
from search.spec.naming import format_label
from search.trial import TrialResult


def write_models(
    results: RunResults,
    output_directory: Path,
    fallback: str | Path | None,
    is_partial: bool,
    single_trial: bool = False,
) -> dict[str, str]:
    """Write each group's result, and return the relative model paths by winner key.

    With `single_trial`, write the winning trial's model instead of the group's ensemble.
    """
    routing_axes = results.space.get_data_axes("is_routed")
    model_paths = {}
    subdirectory = "single" if single_trial else "models"
    for record in results.winners.values():
        group = results.space.get_group_name(record.params, *routing_axes)
        model_paths[record.key] = model_path = Path(
            subdirectory, group, format_label(record.params, routing_axes)
        )
        _copy_model(results, record, output_directory / model_path, is_partial, single_trial)
    for router_path in {model_path.parent for model_path in model_paths.values() if routing_axes}:
        write_router(
            output_directory / router_path,
            fallback,
            format_router_card(results, " and ".join(routing_axes)),
        )
    return {key: model_path.as_posix() for key, model_path in model_paths.items()}


def format_trial_spec(results: RunResults, record: TrialResult, is_partial: bool) -> str:
    """Return a YAML spec that retrains the trial `record`, with the same result on the CPU."""
    spec = results.spec.create_single_trial_spec(record.params)
    resources = {"cpus": record.threads} | ({"gpus": 0} if record.device == "cpu" else {})
    data_description = "simulated data" if results.manifest.simulated else "data"
    return (
        f"# {'Leader of an incomplete search' if is_partial else 'Winner'}: "
        f"validation {spec.metric} "
        f"{record.val_mean:.6f} on {data_description} {results.manifest.data_hash[:12]}.\n"
        f"{spec.replace_settings(resources=resources).to_yaml()}"
    )


def _rank_parts(results: RunResults, trial_keys: list[str]) -> list[int]:
    """Return the indices of `trial_keys`, ordered from best to worst validation score."""
    ranked_trials = sorted(
        results.all_records, key=lambda trial: (trial.signed_score, trial.key), reverse=True
    )
    return [trial_keys.index(trial.key) for trial in ranked_trials if trial.key in trial_keys]


def _copy_model(
    results: RunResults,
    record: TrialResult,
    output_directory: Path,
    is_partial: bool,
    single_trial: bool,
) -> None:
    key = record.key
    name = record.name
    text_files = {SPEC_FILE_NAME: format_trial_spec(results, record, is_partial)}
    if not single_trial and (members := results.get_ensemble_members(record)):
        member_names = "; ".join(member.name for member, _ in members)
        key = results.result_keys[key]
        name = f"An ensemble of {member_names}"
        text_files = {}
    rules = fit_call_rules(results, record, single_trial)
    scores = results.scores[record.key]
    with (results.run_directory.weights / key).open_local_directory() as weights_directory:
        try:
            model = StoredModel.open(weights_directory)
            model.set_missing_data_hash(results.manifest.data_hash)
            scored_as = SINGLE if single_trial else ENSEMBLE
            text_files[CARD_FILE_NAME] = format_model_card(
                results, name, model, rules, scores, scored_as
            )
            fields = rules.to_dict() | {"metric": results.spec.metric}
            if "parts" in model.fields:
                fields["part_ranking"] = _rank_parts(results, list(model.fields["trials"]))
            model.copy_to(output_directory, text_files, fields)
        except InputError:
            if results.run_directory.has_weights(key):
                raise
            raise InputError(
                f"The weights of {record.name} are missing. If the search is running, "
                "it has just found a better trial: export again. Otherwise run the search again."
            ) from None
