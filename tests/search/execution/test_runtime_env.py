import search
from cluster.requirements import find_unmet_requirements
from search.execution.runtime_env import list_worker_requirements


def test_workers_require_xgboost_only_if_spec_uses_it():
    requirements = list_worker_requirements(search.load_spec("baselines"))
    assert "xgboost" in requirements and not find_unmet_requirements(requirements)
    assert "xgboost" not in list_worker_requirements(search.load_spec("wide"))
    assert find_unmet_requirements(["absent"]) == ["lacks absent"]
