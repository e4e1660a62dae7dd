"""Writes january/ and february/ beside this file: two months of invented payments.

Fraudulent accounts are rare. They tend to be young, to move large amounts and to pay each other.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def make_month(
    folder: Path, accounts: int, frauds: int, payments: int, labelled: float, seed: int
) -> None:
    random = np.random.default_rng(seed)
    numbers = random.choice(10_000, accounts, replace=False)
    ids = np.array([f"{folder.name[0].upper()}{number:04d}" for number in numbers])
    fraud = np.arange(accounts) < frauds

    def pick(names: list[str], if_fraud: list[float], otherwise: list[float]) -> np.ndarray:
        return np.where(
            fraud,
            random.choice(names, accounts, p=if_fraud),
            random.choice(names, accounts, p=otherwise),
        )

    # Suspicious accounts are reviewed more often, so more of them have a label.
    reviewed = random.random(accounts) < np.where(fraud, max(labelled, 0.6), labelled)
    nodes = pd.DataFrame(
        {
            "account": ids,
            "age_days": random.lognormal(np.where(fraud, 4.6, 6.3), 0.9).astype(int),
            "balance": random.lognormal(7, 1.8, accounts).round(2),
            "channel": pick(["app", "branch", "web"], [0.25, 0.05, 0.7], [0.45, 0.3, 0.25]),
            "country": random.choice(["DE", "ES", "FR", "NL", ""], accounts),
            "verified": pick(["0", "1"], [0.6, 0.4], [0.15, 0.85]),
            "label": np.where(reviewed, np.where(fraud, "fraud", "ok"), ""),
        }
    )
    nodes.loc[random.random(accounts) < 0.08, "balance"] = np.nan

    everyday = random.integers(0, accounts, (payments, 2))
    ring = random.integers(0, frauds, (2 * frauds, 2))
    ends = np.concatenate([everyday, ring])
    amounts = random.lognormal(np.repeat([4.0, 5.5], [len(everyday), len(ring)]), 1.2).round(2)
    edges = pd.DataFrame({"payer": ids[ends[:, 0]], "payee": ids[ends[:, 1]], "amount": amounts})
    edges = edges[edges["payer"] != edges["payee"]]

    folder.mkdir(exist_ok=True)
    nodes.sort_values("account").to_csv(folder / "nodes.csv", index=False, lineterminator="\n")
    edges = edges.sort_values(["payer", "payee", "amount"])
    edges.to_csv(folder / "edges.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    here = Path(__file__).parent
    make_month(here / "january", accounts=600, frauds=36, payments=1300, labelled=0.95, seed=1)
    make_month(here / "february", accounts=500, frauds=30, payments=1200, labelled=0.2, seed=2)
