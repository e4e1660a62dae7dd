"""Type aliases for graphs and arrays. Importing this module imports none of their libraries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

lazy from dgl import DGLGraph
lazy from networkx import Graph
lazy from numpy import ndarray
lazy from scipy.sparse import sparray, spmatrix
lazy from torch import Tensor

lazy from .container import GraphData

if TYPE_CHECKING:  # PyG is not a dependency
    from torch_geometric.data import Data, HeteroData

type Arrays = dict[str, ndarray]
type GraphLike = GraphData | DGLGraph | Data | HeteroData | Graph
type Graphs = GraphLike | Sequence[GraphLike]
# Samplers also take an adjacency matrix, or a 2 x E edge index.
type EdgesLike = GraphLike | sparray | spmatrix | Tensor | ndarray
