"""Codecs for members. Each maps a member to one flat dict of JSON values and tensors."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..ensemble.members.base import Member
from ..ensemble.members.network import NetworkMember
from ..ensemble.members.projected import ProjectedMember
from ..ensemble.members.registry import MEMBER_TYPES
from ..ensemble.members.xgboost_trees import XGBoostTrees
from ..ensemble.schema import Schema
from ..errors import InputError
from ..features.projection import FeatureProjector
from ..features.space import FeatureSpace
from ..training.network import Architecture, Network
from .settings import CustomComponents, deserialize_setting, serialize_setting

# By stored key, the attribute of `FeatureProjector` that it holds, besides `space` and `walks`.
PROJECTOR_FIELDS = frozendict(
    {
        "selection.first_word": "text_offset",
        "selection.scales": "scales",
        "selection.others": "unknown_rates",
        "selection.projection": "projection",
        "selection.rarities": "idf",
        "selection.topics": "text_components",
        "selection.class_means": "class_means",
    }
)
ARCHITECTURE_KEYS = (
    "backbone",
    "sampler",
    "pooling",
    "hidden",
    "layers",
    "dropout",
    "seed",
    "joined",
)


@dataclass(frozen=True)
class LoadOptions:
    """What loading needs besides the file: the user's code, and the estimator's network type."""

    components: CustomComponents
    build_network: Callable[[Architecture, int], Network]


def serialize_member(member: Member) -> dict[str, Any]:
    stored: dict[str, Any] = {
        "kind": member.kind,
        "name": member.name,
        "design": member.design,
        "ordinal": member.ordinal,
        "origin": member.origin,
        **{key: getattr(member, name) for key, name in member.stored_fields.items()},
    }
    match member:
        case ProjectedMember():
            stored |= _serialize_projector(member.projector)
        case NetworkMember():
            stored |= _serialize_network(member.network)
        case XGBoostTrees():
            stored["json"] = torch.frombuffer(member.booster.save_raw("json"), dtype=torch.uint8)
    return stored


def deserialize_member(stored: dict[str, Any], schema: Schema, options: LoadOptions) -> Member:
    member_class = {candidate.kind: candidate for candidate in MEMBER_TYPES}[stored["kind"]]
    arguments = {name: stored[key] for key, name in member_class.stored_fields.items()}
    if issubclass(member_class, ProjectedMember):
        arguments["projector"] = _deserialize_projector(stored)
    elif member_class is NetworkMember:
        arguments["network"] = _deserialize_network(stored, schema, options)
    elif member_class is XGBoostTrees:
        arguments["booster"] = XGBoostTrees.parse_booster(stored["json"])
    arguments |= {key: stored[key] for key in ("design", "ordinal", "origin")}
    return member_class(**arguments)


def _serialize_projector(projector: FeatureProjector) -> dict[str, Any]:
    return {
        "selection.space": projector.space and projector.space.json_tensor,
        "selection.walks": serialize_setting(projector.walks),
        **{key: getattr(projector, name) for key, name in PROJECTOR_FIELDS.items()},
    }


def _deserialize_projector(stored: dict[str, Any]) -> FeatureProjector:
    space = stored["selection.space"]
    return FeatureProjector(
        None if space is None else FeatureSpace.from_json(json.loads(space.numpy().tobytes())),
        deserialize_setting("walks", stored["selection.walks"], {}),
        **{name: stored[key] for key, name in PROJECTOR_FIELDS.items()},
    )


def _serialize_network(network: Network) -> dict[str, Any]:
    space = network.architecture.own_features
    settings = {k: serialize_setting(getattr(network.architecture, k)) for k in ARCHITECTURE_KEYS}
    settings["own_features"] = space and space.to_json()
    return {"dim": network.dim, "architecture": settings, **network.state_dict()}


def _deserialize_network(stored: dict[str, Any], schema: Schema, options: LoadOptions) -> Network:
    settings = stored["architecture"]
    space = settings["own_features"] and FeatureSpace.from_json(settings["own_features"])
    components = options.components
    arguments = {k: deserialize_setting(k, settings[k], components) for k in ARCHITECTURE_KEYS}
    # Initializing the weights must not advance the caller's generator.
    with torch.random.fork_rng([]):
        architecture = Architecture(**arguments, own_features=space)
        network = options.build_network(architecture, (space or schema.features).width)
        network.add_pool(stored["dim"])
        network.head = nn.Linear(*stored["head.weight"].shape[::-1])
    try:
        network.load_state_dict({k: v for k, v in stored.items() if isinstance(v, Tensor)})
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"the saved weights do not fit the backbone or pooling: {reason}"
        ) from None
    return network.eval()
