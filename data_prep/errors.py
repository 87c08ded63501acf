"""The exception for invalid input, and helpers that format its messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path


class InputError(ValueError):
    """A file, option or spec is invalid. The message names the cause and needs no traceback."""


def suggest_closest_match(value: object, choices: Iterable[object], cutoff: float = 0.6) -> str:
    """Return " Did you mean 'X'?", or "" if no choice's similarity reaches `cutoff`."""
    choice_by_lowercase = {str(choice).lower(): choice for choice in choices}
    matches = get_close_matches(str(value).lower(), choice_by_lowercase, 1, cutoff)
    return f" Did you mean '{choice_by_lowercase[matches[0]]}'?" if matches else ""


def format_truncated_list(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items, followed by the count of the remaining ones."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def require_choice(description: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(
            f"Unknown {description} {value!r}.{suggest_closest_match(value, choices)} "
            f"Choose from {format_truncated_list(choices, 20)}."
        )


def require_path(description: str, path: str | Path) -> Path:
    """Return `path` if it exists; otherwise raise, suggesting the most similar sibling name."""
    path = Path(path).expanduser()
    if not path.exists():
        missing_path = next(part for part in (path, *path.parents) if part.parent.exists())
        sibling_names = [sibling.name for sibling in missing_path.parent.glob("*")]
        raise InputError(
            f"The {description} '{path}' does not "
            f"exist.{suggest_closest_match(missing_path.name, sibling_names)}"
        )
    return path
