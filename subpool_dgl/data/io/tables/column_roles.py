"""Heuristics that infer a column's role from its name or from its numeric values."""

import re
from collections.abc import Sequence

import numpy as np

# Names are lowercased, so the suffix alone cannot distinguish `userId` from `paid`.
_ID_NAME = re.compile(
    r"(^|[\W_])(id|uuid|guid|uid|idx|key|ref|reference|hash|no|nr|number|iban|(tele)?phone|tel)\d*$"
    r"|^id[\W_]|^(index|row|row_?num|rownumber|level_0)$"
    r"|(node|edge|user|account|customer|client|merchant|item|product|order|row|record|device"
    r"|person|tx|txn|trans|transaction|event|payment|source|target)id\d*$"
)
_TIME_NAME = re.compile(
    r"(^|[\W_])(t|ts|dt|when|epoch|year|month|week|day|hour|period|step|created|updated)($|[\W_])"
    r"|(?<!life)time(stamp|step)?($|[\W_])|^time(stamp)?|(^|[\W_]|[^i])date($|[\W_])|_(at|on)$"
)
_QUANTITY = re.compile(r"amount|amt|weight|value|price|cost|total|duration|rating|score|quantity")
# The ticks per second of a Unix timestamp in s, ms, us and ns.
TIME_UNITS = (1, 1e3, 1e6, 1e9)
# A column needs this many values before their uniqueness is evidence of an id.
MIN_ID_COUNT = 20


def get_base_name(name: str) -> str:
    """Return `name` without Neo4j or Neptune syntax: `id` for `~id`, `:ID(User)` and `pid:ID`."""
    if role := re.search(r":((start_|end_)?id|type)(\(.*\))?$", name):
        return role[1]
    return re.sub(r"(?<=.):\w+(\[\])?$", "", name).lstrip("~")


def is_node_id_name(name: str) -> bool:
    return re.fullmatch(r"(node|vertex)?[\W_]?id|node|vertex", get_base_name(name)) is not None


def is_edge_type_name(name: str) -> bool:
    pattern = r"(e|edge|rel|relation|relationship)?[\W_]?(type|kind)|rel|relation|relationship"
    return name == "~label" or re.fullmatch(pattern, get_base_name(name)) is not None


def is_name_or_email(name: str) -> bool:
    return re.search(r"name$|e-?mail", name) is not None


def find_types(text: str, node_types: Sequence[str]) -> list[str]:
    """Return the `node_types` that `text` mentions, singular or plural, in order of occurrence."""
    stems = {name.lower().removesuffix("s"): name for name in node_types if name}
    words = "|".join(map(re.escape, sorted(stems, key=len, reverse=True)))
    matches = re.findall(rf"(?<![^\W_])({words})s?(?:id)?\d?(?![^\W_])", text.lower())
    return [stems[word] for word in matches if word]


def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def is_time_name(name: str) -> bool:
    return _TIME_NAME.search(name) is not None and not _QUANTITY.search(name)


def infer_role(name: str, numbers: np.ndarray) -> str | None:
    """Return "a time" or "an id" if `numbers` look like that, and otherwise None."""
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or _QUANTITY.search(name):
        return None
    low, high = numbers.min(), numbers.max()
    # A Unix timestamp between 1979 and 2103. Amounts this large would span a wider range.
    if any(low / unit >= 3e8 and high / unit < min(4.2e9, 6 * low / unit) for unit in TIME_UNITS):
        return "a time"
    if (numbers != np.floor(numbers)).any():
        return None
    if 1900_01_01 <= low <= high <= 2100_12_31 and (numbers % 10_000 <= 12_31).all():
        return "a time"
    if len(numbers) < MIN_ID_COUNT:
        return None
    # Fixed-width account or card numbers, or else a near-consecutive sequence without duplicates.
    if low >= 1e9 and high < 10 * low:
        return "an id"
    is_dense = len(numbers) <= high - low + 1 <= 2 * len(numbers)
    return "an id" if is_dense and np.bincount((numbers - low).astype(int)).max() == 1 else None
