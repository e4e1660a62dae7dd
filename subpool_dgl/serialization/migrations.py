"""Upgrades the description in an older model file, as plain dicts, to the current format.

Nothing here may use the package's classes or defaults, which change while old files do not.
"""

import re
from typing import Any, cast

FORMAT = 3
_NAME_PATTERN = re.compile(
    r"(.*?)(?: \((\d+)\))?(?:, (source only|fine-tuned|scratch))?", re.DOTALL
)


def migrate_description(description: dict[str, Any]) -> dict[str, Any]:
    """Return `description` with every key that the codecs read. Format 2 extends format 1."""
    if description["format"] < 3:
        description = _migrate_2_to_3(description)
    return _add_member_designs(description)


def _migrate_2_to_3(description: dict[str, Any]) -> dict[str, Any]:
    settings, members = description["settings"], description["members"]
    if settings.get("epochs") == 500:
        # The default counts optimizer steps, which format 2 did not mark.
        settings = settings | {"epochs": {"kind": "steps", "count": 500}}
    return description | {
        "format": 3,
        "settings": settings,
        "schema": {"profiles": {}, "shares": [], "kinds": []} | description["schema"],
        "members": [{"kind": "network"} | member for member in members],
        "bias": None,
        "is_mixture": len(members) > 1,
        "seen": {"graphs": 0, "is_known": False, "cleared": []},
        "giveaways": [],
        "spare": None,
        "repeats": {},
    }


def _add_member_designs(description: dict[str, Any]) -> dict[str, Any]:
    """Up to release 0.3.0, a member's design, ordinal and origin were stored only as its name."""
    members, fallback = [], description["spare"]
    for member in description["members"]:
        design, ordinal, origin = cast(re.Match, _NAME_PATTERN.fullmatch(member["name"])).groups("")
        members.append({"design": design, "ordinal": int(ordinal or 1), "origin": origin} | member)
    return description | {"members": members, "spare": fallback and _add_member_designs(fallback)}
