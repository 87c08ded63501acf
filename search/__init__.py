"""Hyperparameter searches: specs, running them, and their results."""

from typing import TYPE_CHECKING

from data_prep.lazy import create_lazy_getattr
from search.errors import SearchError

if TYPE_CHECKING:
    from search.api.board import board
    from search.api.check import check
    from search.api.compare import compare
    from search.api.demo import demo
    from search.api.evaluate import evaluate
    from search.api.explain import explain
    from search.api.export import export
    from search.api.plan import plan
    from search.api.report import report
    from search.api.run import finish, run
    from search.api.status import status
    from search.api.submit import logs, stop, submit
    from search.results.search_result import SearchResult
    from search.results.status import Status
    from search.spec.load import load_spec
    from search.spec.schema import Spec

__version__ = "0.4.0"
__all__ = [
    "SearchError",
    "SearchResult",
    "Spec",
    "Status",
    "board",
    "check",
    "compare",
    "demo",
    "evaluate",
    "explain",
    "export",
    "finish",
    "load_spec",
    "logs",
    "plan",
    "report",
    "run",
    "status",
    "stop",
    "submit",
]

__getattr__ = create_lazy_getattr(
    __name__,
    Spec="spec.schema",
    Status="results.status",
    SearchResult="results.search_result",
    finish="api.run",
    board="api.board",
    check="api.check",
    compare="api.compare",
    evaluate="api.evaluate",
    report="api.report",
    demo="api.demo",
    explain="api.explain",
    export="api.export",
    load_spec="spec.load",
    logs="api.submit",
    stop="api.submit",
    submit="api.submit",
    plan="api.plan",
    run="api.run",
    status="api.status",
)
