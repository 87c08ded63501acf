"""Selection of a group's ensemble candidates. Only their weights are retained."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

from search.spec.schema import Spec
from search.trial import TrialResult

MAX_CANDIDATES = 24


def select_ensemble_candidates(spec: Spec, records: Iterable[TrialResult]) -> list[TrialResult]:
    """Return the best trial, then round-robin over model kinds to diversify the ensemble."""
    if not spec.ensemble:
        return []
    complete_records = (record for record in records if record.state == "complete")
    records_by_kind = defaultdict(list)
    for record in sorted(
        complete_records, key=lambda record: (record.signed_score, record.key), reverse=True
    ):
        records_by_kind[record.kind].append(record)
    return [
        candidate
        for round_records in zip_longest(*records_by_kind.values())
        for candidate in round_records
        if candidate
    ][:MAX_CANDIDATES]


def compute_result_key(spec: Spec, winner: TrialResult, records: Iterable[TrialResult]) -> str:
    """Return the storage key of a group's weights and test: its ensemble's, or its winner's."""
    if not spec.ensemble:
        return winner.key
    candidate_keys = " ".join(record.key for record in select_ensemble_candidates(spec, records))
    return hashlib.sha256(candidate_keys.encode()).hexdigest()[:16]
