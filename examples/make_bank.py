"""Writes bank/ and verdicts.csv beside this file: six months of generated payments.

Fraudulent accounts tend to be unverified, to move large amounts, to pay in bursts and to deal with
each other. None of these alone gives one away.
"""

from pathlib import Path

import numpy as np
import pandas as pd

FIRST_DAY = np.datetime64("2025-10-01")
# The days on which October to April begin.
MONTHS = (np.arange("2025-10", "2026-05", dtype="datetime64[M]") - FIRST_DAY).astype(int)
ACCOUNTS, OLD_ACCOUNTS, FRAUD_SHARE = 1750, 250, 0.15
CHECKS = [200, 200, 200, 250]  # accounts drawn at random in October to January


def make_accounts(random: np.random.Generator) -> pd.DataFrame:
    fraud = random.random(ACCOUNTS) < FRAUD_SHARE

    def pick(names: list[str], if_fraud: list[float], otherwise: list[float]) -> np.ndarray:
        options = (random.choice(names, ACCOUNTS, p=p) for p in (if_fraud, otherwise))
        return np.where(fraud, *options)

    first = np.zeros(ACCOUNTS, int)
    first[OLD_ACCOUNTS:] = np.sort(random.integers(0, MONTHS[-1] - 7, ACCOUNTS - OLD_ACCOUNTS))
    wait = random.lognormal(np.where(fraud, 2.2, 3.0), 1.1).astype(int)
    return pd.DataFrame(
        {
            "id": [f"A{number:04d}" for number in random.choice(10_000, ACCOUNTS, replace=False)],
            "opened": FIRST_DAY + first - wait,
            "channel": pick(["app", "branch", "web"], [0.35, 0.1, 0.55], [0.45, 0.25, 0.3]),
            "country": random.choice(["DE", "ES", "FR", "NL"], ACCOUNTS),
            "verified": pick(["0", "1"], [0.5, 0.5], [0.2, 0.8]),
            "label": np.where(fraud, "fraud", "ok"),
            "first": first,
            "last": np.minimum(first + random.integers(20, 75, ACCOUNTS), MONTHS[-1] - 1),
        }
    )


def make_payments(accounts: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    first, last = accounts["first"].to_numpy(), accounts["last"].to_numpy()
    fraud, rows = (accounts["label"] == "fraud").to_numpy(), []
    for payer in range(ACCOUNTS):
        days = [*random.integers(first[payer], last[payer] + 1, 1 + random.poisson(1.9))]
        if random.random() < (0.55 if fraud[payer] else 0.08):
            days += [days[0]] * random.integers(2, 5)
        usual = random.normal(4.6 if fraud[payer] else 4.0, 0.5)
        for day in days:
            others = (first <= day) & (day <= last) & (np.arange(ACCOUNTS) != payer)
            if random.random() < 0.45:
                others &= fraud == fraud[payer]
            payee = random.choice(np.flatnonzero(others))
            rows.append((payer, payee, day, round(random.lognormal(usual, 0.8), 2)))
    return pd.DataFrame(rows, columns=["payer", "payee", "day", "amount"]).sort_values(
        ["day", "payer", "payee", "amount"]
    )


def make_checks(payments: pd.DataFrame, random: np.random.Generator) -> pd.Series:
    """The day on which each checked account's label became known, after a payment of that month."""
    seen = payments.melt("day", ["payer", "payee"], value_name="account")
    known: dict[int, int] = {}
    for start, end, count in zip(MONTHS, MONTHS[1:], CHECKS, strict=False):
        due = seen[seen["day"].between(start, end - 1) & ~seen["account"].isin(known)]
        drawn = due.groupby("account")["day"].min().sample(count, random_state=random)
        known |= dict(zip(drawn.index, random.integers(drawn, end), strict=True))
    return pd.Series(known).sort_values(kind="stable")


def write(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False, lineterminator="\n")


if __name__ == "__main__":
    here, random = Path(__file__).parent, np.random.default_rng(0)
    accounts = make_accounts(random)
    payments = make_payments(accounts, random)
    checks = make_checks(payments, random)
    ends = {end: accounts["id"].to_numpy()[payments[end]] for end in ("payer", "payee")}
    write(
        payments.assign(**ends, day=FIRST_DAY + payments["day"].to_numpy()), here / "bank/edges.csv"
    )
    nodes = accounts.drop(columns=["label", "first", "last"])
    write(nodes.sort_values("id"), here / "bank/nodes.csv")
    truth = accounts[["id", "label"]]
    labels = truth.loc[checks.index].assign(day=FIRST_DAY + checks.to_numpy())
    write(labels, here / "bank/labels.csv")
    write(truth.drop(checks.index).sort_values("id"), here / "verdicts.csv")
