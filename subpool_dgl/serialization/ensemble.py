"""Codecs for an ensemble. The keys here are the file format: see docs/model-files.md."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from ..data.table_options import TableOptions
from ..ensemble.ensemble import Ensemble
from ..ensemble.findings import LeakyFeature
from ..ensemble.label_record import GraphLabelRecord, HashSet, TrainingLabelRecord
from ..ensemble.schema import Schema
from ..features.profiles import ColumnProfile
from ..features.space import FeatureSpace
from ..training.metrics import Metric
from .members import LoadOptions, deserialize_member, serialize_member

# Bloom filter bits per label. With one hash function, the false positive rates are 6% for ids and
# 39% for (id, label) pairs: too high to look anyone up.
NODE_FILTER_BITS, PAIR_FILTER_BITS = 16, 2
# The n-th graph gets n times the bits, up to this factor, since all graphs' false positives add up.
MAX_FILTER_GROWTH = 6

type Description = dict[str, Any]
type Tensors = dict[str, Tensor]


def serialize_ensemble(ensemble: Ensemble) -> tuple[Description, Tensors]:
    """Return the JSON description of `ensemble`, and its tensors by name."""
    record, members, tensors = ensemble.label_record, [], {}
    for index, graph in enumerate(record.graphs):
        growth = min(index + 1, MAX_FILTER_GROWTH)
        tensors[f"seen.{index}.nodes"] = graph.nodes.to_bits(NODE_FILTER_BITS * growth)
        tensors[f"seen.{index}.pairs"] = graph.pairs.to_bits(PAIR_FILTER_BITS)
    for index, (member, weight) in enumerate(zip(ensemble.members, ensemble.weights, strict=True)):
        stored = serialize_member(member) | {"weight": weight}
        members.append({k: v for k, v in stored.items() if not isinstance(v, Tensor)})
        tensors |= {f"{index}.{k}": v for k, v in stored.items() if isinstance(v, Tensor)}
    if ensemble.calibration is not None:
        tensors["record"] = ensemble.calibration
    fallback = ensemble.fallback
    stored_fallback, fallback_tensors = serialize_ensemble(fallback) if fallback else (None, {})
    description = {
        "schema": _serialize_schema(ensemble.schema),
        "members": members,
        "bias": ensemble.bias,
        "is_mixture": ensemble.is_mixture,
        "seen": {
            "graphs": len(record.graphs),
            "is_known": record.is_complete,
            "cleared": sorted(record.disjoint_test_sets),
        },
        "giveaways": [
            {"name": f.name, "blank": f.missing_fraction, "categories": f.categories}
            for f in ensemble.leaky_features
        ],
        "spare": stored_fallback,
    }
    return description, tensors | {f"spare.{k}": v for k, v in fallback_tensors.items()}


def deserialize_ensemble(stored: Description, tensors: Tensors, options: LoadOptions) -> Ensemble:
    """Return the ensemble of a description that has been migrated to the current format."""

    def select_tensors(prefix: str) -> Tensors:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    schema = _deserialize_schema(stored["schema"])
    record = stored["seen"]
    fallback = stored["spare"]
    graphs = tuple(
        GraphLabelRecord(*(HashSet.from_bits(tensors[f"seen.{i}.{k}"]) for k in ("nodes", "pairs")))
        for i in range(record["graphs"])
    )
    return Ensemble(
        schema=schema,
        members=tuple(
            deserialize_member(member | select_tensors(f"{index}."), schema, options)
            for index, member in enumerate(stored["members"])
        ),
        weights=tuple(member["weight"] for member in stored["members"]),
        bias=stored["bias"] and tuple(stored["bias"]),
        is_mixture=stored["is_mixture"],
        label_record=TrainingLabelRecord(graphs, record["is_known"], frozenset(record["cleared"])),
        leaky_features=tuple(
            LeakyFeature(f["name"], f["blank"], f["categories"]) for f in stored["giveaways"]
        ),
        fallback=fallback and deserialize_ensemble(fallback, select_tensors("spare."), options),
        calibration=tensors.get("record"),
    )


def _serialize_schema(schema: Schema) -> Description:
    return {
        "features": schema.features.to_json(),
        "directed": schema.directed,
        "classes": list(schema.classes),
        "metric": {"name": schema.metric.name, "positive": schema.metric.positive},
        # Its keys are the public keywords of `sp.load`.
        "table_options": schema.table_options and asdict(schema.table_options),
        "shares": schema.class_prior,
        "kinds": schema.node_types,
        "profiles": {
            name: {
                "blank": p.missing_fraction,
                "typical": p.typical_value,
                "quantiles": p.quantiles,
                "sizes": p.magnitudes,
            }
            for name, p in schema.profiles.items()
        },
    }


def _deserialize_schema(stored: Description) -> Schema:
    return Schema(
        features=FeatureSpace.from_json(stored["features"]),
        directed=stored["directed"],
        classes=tuple(stored["classes"]),
        metric=Metric(stored["metric"]["name"], stored["metric"]["positive"]),
        table_options=stored["table_options"] and TableOptions.from_stored(stored["table_options"]),
        profiles={
            name: ColumnProfile(p["blank"], p["typical"], tuple(p["quantiles"]), tuple(p["sizes"]))
            for name, p in stored["profiles"].items()
        },
        class_prior=tuple(stored["shares"]),
        node_types=tuple(stored["kinds"]),
    )
