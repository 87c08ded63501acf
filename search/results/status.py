"""A search's progress and best trials."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Literal

from amr_models.metrics.scores import BASELINE, ENSEMBLE, Scores, compute_sample_sd
from amr_models.params import PARTITION
from search.spec.space import Space
from search.storage.manifest import RunManifest
from search.trial import TrialResult

RunState = Literal["running", "finished", "unfinished"]


@dataclass(frozen=True)
class Leader:
    """A group's best complete trial or, with partitions, the mean of their best trials."""

    group: str
    name: str
    params: dict[str, Any]
    val_mean: float
    val_sd: float
    scores: Scores | None
    """Scores on the test split, or None until the group is decided."""

    @classmethod
    def from_record(cls, group: str, record: TrialResult, scores: Scores | None) -> "Leader":
        return cls(group, record.name, record.params, record.val_mean, record.val_sd, scores)

    def __eq__(self, other: object) -> bool:
        """Compared as JSON, in which NaN equals NaN: `val_sd` is NaN for a single replicate."""
        if not isinstance(other, Leader):
            return NotImplemented
        return self._to_json() == other._to_json()

    def _to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @property
    def test(self) -> dict[str, float] | None:
        """The test scores, named as the columns of best.csv."""
        return self.scores.to_columns() if self.scores else None

    def loses_to_baseline(self, metric: str, sign: int) -> bool:
        if self.scores is None:
            return False
        model_score, baseline_score = (
            self.scores.get_score(model, metric).mean for model in (ENSEMBLE, BASELINE)
        )
        return sign * model_score <= sign * baseline_score


@dataclass(frozen=True)
class RunningTrial:
    name: str
    checks: int
    val_mean: float | None


@dataclass(frozen=True)
class Status:
    """`finished` means that the winners are decided and tested. Otherwise results are partial."""

    state: RunState
    metric: str = ""
    simulated: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    trials: int = 0
    ended: dict[str, int] = field(default_factory=dict)
    """Counts of trials by their state."""
    leaders: list[Leader] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """A line for each trial that diverged or failed."""
    running: list[RunningTrial] = field(default_factory=list)
    seconds_left: float | None = None
    higher_is_better: bool = True
    caveats: list[str] = field(default_factory=list)
    """Qualifications of the results, such as that some trials were not tried."""
    hints: list[str] = field(default_factory=list)
    """Suggestions for extending the search."""

    @classmethod
    def from_records(
        cls,
        state: RunState,
        manifest: RunManifest,
        records: Sequence[TrialResult],
        leaders: list[Leader],
        running: list[RunningTrial],
        seconds_left: float | None,
    ) -> "Status":
        spec = manifest.spec
        return cls(
            state=state,
            metric=spec.metric,
            simulated=manifest.simulated,
            tags=manifest.tags,
            trials=max(0 if spec.is_open_ended else spec.trial_count, len(records) + len(running)),
            ended=dict(Counter(record.state for record in records)),
            leaders=aggregate_partitions(leaders, spec.search_space),
            problems=[
                f"{record.name} {record.state}: {record.error_summary}"
                for record in records
                if record.error
            ],
            running=running,
            seconds_left=seconds_left,
            higher_is_better=spec.sign > 0,
        )

    def as_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in Status.__annotations__}
        leaders = [vars(leader) | {"test": leader.test} for leader in self.leaders]
        for leader in leaders:
            del leader["scores"]
        return fields | {"leaders": leaders, "running": [*map(asdict, self.running)]}


def aggregate_partitions(leaders: list[Leader], space: Space) -> list[Leader]:
    """Aggregate `leaders` to a mean and standard deviation: each partition has its own winner."""
    if not space.is_repeated:
        return leaders
    leaders_by_series = defaultdict(list)
    for member in leaders:
        leaders_by_series[space.get_series_name(member.params)].append(member)
    summaries = []
    for group, members in leaders_by_series.items():
        test_scores = [member.scores for member in members if member.scores]
        scores = (
            Scores.from_partitions(test_scores)
            if len(test_scores) == len(space.partitions)
            else None
        )
        first_items = members[0].params.items()
        params = {
            parameter: value
            for parameter, value in first_items
            if all(other.params.get(parameter) == value for other in members)
        }
        params.pop(PARTITION, None)
        val_means = [member.val_mean for member in members]
        name = f"{group}, over {len(members)} partitions"
        summaries.append(
            Leader(group, name, params, fmean(val_means), compute_sample_sd(val_means), scores)
        )
    return summaries
