import ast
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from search.spec.registry import TASKS
from tests.processes import ROOT

WORKER_SOURCES = "amr_models", "data_prep/drugs", "search/study", "search/tasks", "search/storage"


def test_node_check_covers_libraries_that_workers_import():
    module_names = set()
    for path in (path for source in WORKER_SOURCES for path in (ROOT / source).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                module_names.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module_names.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    imported = {
        canonicalize_name(name) for module in module_names for name in distributions.get(module, ())
    }
    checked = {canonicalize_name(name) for entry in TASKS.values() for name in entry.libraries}
    # XGBoost is checked only where a space names it. Triton comes with torch, and is optional.
    assert imported - checked <= {"amr-search", "triton", "xgboost", "xgboost-cpu"}
