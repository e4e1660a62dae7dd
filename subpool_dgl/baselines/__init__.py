"""The methods that the paper compares with, and A2GNN. docs/baselines.md names each departure."""

from collections.abc import Mapping

from .a2gnn import A2GNN
from .cdan import CDAN
from .dann import DANN
from .eerm import EERM
from .egi import EGI
from .grade import GRADE
from .gtrans import GTrans
from .mixup import Mixup
from .multitask import MultiTask
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining
from .srgnn import SRGNN
from .ssreg import SSReg
from .strurw import StruRW
from .udagcn import UDAGCN
from .xgbgraph import XGBGraph

__all__ = [
    "A2GNN",
    "CDAN",
    "DANN",
    "EERM",
    "EGI",
    "GRADE",
    "SRGNN",
    "UDAGCN",
    "Baseline",
    "GTrans",
    "Loss",
    "Mixup",
    "MultiTask",
    "Pretraining",
    "SSReg",
    "StruRW",
    "XGBGraph",
]

_BASELINE_TYPES: tuple[type[Baseline], ...] = (
    MultiTask, EERM, GTrans, DANN, CDAN, UDAGCN, Mixup, EGI, SRGNN, GRADE, SSReg, StruRW, A2GNN,
)  # fmt: skip
BASELINES: Mapping[str, type[Baseline]] = frozendict({cls.kind: cls for cls in _BASELINE_TYPES})
