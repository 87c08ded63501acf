"""Names for trials and groups."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

MAX_BYTES = 180


def format_label(params: Mapping[str, Any], names: Iterable[str]) -> str:
    """Return a readable, filename-safe label such as `size=M,lr=0.0005`.

    If the conversion is lossy, a short hash is appended, so that distinct values never collide.
    """
    values = {name: params[name] for name in names if params.get(name) is not None}
    text = ",".join(f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
    text = text.replace(" ", "_")
    safe_text = "".join(
        c if unicodedata.category(c)[0] in "LMN" or c in "=,.+-" else "_" for c in text
    )
    safe_text = safe_text.encode()[:MAX_BYTES].decode(errors="ignore")
    is_rounded = any(float(f"{v:g}") != v for v in values.values() if isinstance(v, float))
    has_underscore = any("_" in v for v in values.values() if isinstance(v, str))
    if safe_text == text and not (is_rounded or has_underscore):
        return safe_text
    return f"{safe_text}~{hashlib.sha256(repr(values).encode()).hexdigest()[:6]}"
