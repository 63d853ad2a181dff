"""Give workflow nodes, whose ids are any text, ids that a dagy flow accepts."""

from __future__ import annotations

import re
from collections.abc import Collection

from dagy.spec.expressions.references import KEYWORDS
from dagy.spec.model import RESERVED_NAMES

_REFUSED = RESERVED_NAMES | KEYWORDS
_ODD = re.compile(r"\W", re.ASCII)


def flow_ids(node_ids: Collection[str]) -> dict[str, str]:
    """An id that is fit stays as it is. In the others, `_` replaces each odd character."""
    chosen = {node_id: node_id for node_id in node_ids if _is_fit(node_id)}
    uses = dict.fromkeys(chosen, 1)
    for node_id in node_ids:
        if node_id not in chosen:
            stem = _ODD.sub("_", node_id)
            name = stem = stem if _is_fit(stem) else f"node_{stem}"
            while name in uses:
                uses[stem] += 1
                name = f"{stem}_{uses[stem]}"
            chosen[node_id], uses[name] = name, 1
    return chosen


def _is_fit(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _REFUSED
