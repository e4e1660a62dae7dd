"""Plays the reviewers: `python examples/review.py queue.csv DAY bank/labels.csv`.

It looks up each account of the queue in verdicts.csv, and adds it to the labels with that day.
"""

import sys
from pathlib import Path

import pandas as pd

queue_file, day, labels_file = sys.argv[1:]
truth = pd.read_csv(Path(__file__).with_name("verdicts.csv"))
queue = pd.read_csv(queue_file).merge(truth, on="id").assign(day=day)
labels = pd.concat([pd.read_csv(labels_file), queue.filter(["id", "label", "day", "audit"])])
labels.to_csv(labels_file, index=False)
print(queue.groupby("audit" if "audit" in queue else "day")["label"].value_counts())
