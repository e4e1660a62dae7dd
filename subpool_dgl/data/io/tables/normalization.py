"""Normalizes column names and cell text, identically for the reader, the encoder and the writer."""

import re
import unicodedata

# Valid in both Python's and Arrow's regular expressions.
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# How R, pandas, spreadsheets and databases write a missing number, in lower case.
MISSING_NUMBERS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}

_NUMBER = re.compile(NUMBER)
_INTEGRAL_FLOAT = re.compile(r"(-?[0-9]+)\.0+")


def normalize_name(text: object) -> str:
    return unicodedata.normalize("NFC", str(text)).strip().lower()


def normalize_value(text: str) -> str:
    """Return a class or category name in NFC, trimmed, and with `1.0` (from pandas) as `1`."""
    text = unicodedata.normalize("NFC", text).strip()
    match = _INTEGRAL_FLOAT.fullmatch(text)
    return match[1] if match else text


def fold_spelling(text: str) -> str:
    """Return a key that ignores case and trailing periods: `OK`, `ok` and `ok.` all give `ok`."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def parse_number(text: str) -> float | None:
    """Return `text` as a number: NaN for a missing-value marker, and None if it is not numeric."""
    if _NUMBER.fullmatch(text):
        return float(text)
    return float("nan") if text.lower() in MISSING_NUMBERS else BOOLEAN_VALUES.get(text.lower())


def quote(text: object) -> str:
    """Return `text` quoted and truncated to 60 characters, for a one-line message."""
    text = str(text)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
