"""The member types that model files can hold, and the factories that each stage tries, in order."""

from .base import Member
from .factory import MemberFactory
from .gbdt import SOURCE_TREE_FACTORIES, TARGET_TREE_FACTORY, LightGbmTrees
from .label_propagation import PROPAGATION_FACTORIES, LabelPropagation
from .network import SP_NETWORK, SP_PLUS_PLUS_NETWORK, NetworkMember
from .ridge import RIDGE_FACTORIES, RidgeDiscriminant
from .self_training import SelfTrainingFactory, SelfTrainingTextModel
from .text import TextRidge, TextRidgeFactory
from .xgboost_trees import XGBoostTrees

MEMBER_TYPES: tuple[type[Member], ...] = (
    RidgeDiscriminant,
    LightGbmTrees,
    TextRidge,
    SelfTrainingTextModel,
    LabelPropagation,
    NetworkMember,
    XGBoostTrees,
)
SOURCE_FACTORIES: tuple[MemberFactory, ...] = (
    *RIDGE_FACTORIES,
    SelfTrainingFactory(),
    *SOURCE_TREE_FACTORIES,
    SP_NETWORK,
    SP_PLUS_PLUS_NETWORK,
)
TARGET_FACTORIES: tuple[MemberFactory, ...] = (
    *RIDGE_FACTORIES,
    TextRidgeFactory(),
    *PROPAGATION_FACTORIES,
    TARGET_TREE_FACTORY,
    SP_PLUS_PLUS_NETWORK,
)
