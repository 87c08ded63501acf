"""The run-level metadata in a run directory."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from search.spec.schema import Spec
from search.trial import TrialConfig

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunManifest:
    spec: Spec
    data_hash: str
    tags: dict[str, str]
    """Labels that describe the data, and that every result must carry."""
    notes: list[str]
    versions: dict[str, str]
    skipped: dict[str, str]
    """The groups that have too little data, with the reasons."""
    data: str | None
    """The dataset's location when the run last started."""
    id: str
    """Distinguishes this run's TensorBoard logs from others."""
    cohort: dict[str, dict[str, int]] = field(default_factory=dict)
    methods: str = ""
    """A description of how the dataset was prepared."""

    @property
    def simulated(self) -> bool:
        return self.tags.get("data") == "simulated"

    def build_skipped_table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.skipped.items(), columns=["group", "reason"])

    def with_thread_count(self, thread_count: int | None) -> "RunManifest":
        """Pin the thread count, on which results depend, unless the spec already sets it."""
        resources = self.spec.resources.model_dump() | {
            "cpus": self.spec.resources.cpus or thread_count
        }
        return replace(self, spec=self.spec.replace_settings(resources=resources))


@dataclass
class Usage:
    """A run's cumulative elapsed time and test-split evaluations, over all restarts."""

    seconds: float = 0
    tests: dict[str, int] = field(default_factory=dict)
    """The number of test evaluations of each group's winner."""
    ensembles: dict[str, str] = field(default_factory=dict)
    """The key of each group's latest ensemble."""
    previous_results: dict[str, str] = field(default_factory=dict)
    """Result key by winner key, for groups that were reopened after a test. Each remains its
    group's result until the group is decided and tested again."""
    ended_by: Literal["time_budget", "finish"] | None = None
    """Why the search selected its winners before running all trials."""
    untried: list[str] = field(default_factory=list)
    """The names of the first few trials that were not tried."""
    untried_count: int = 0
    cut_short: list[TrialConfig] = field(default_factory=list)
    """Trials that the time budget interrupted. They run first if the search resumes."""
