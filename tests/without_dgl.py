"""A script that samples and pools in a process where importing DGL fails."""

import pickle
import sys

import numpy as np
import scipy.sparse
import torch
lazy from torch_geometric.data import Data

import subpool_dgl as sp
from experiments.pyg_patches import patch_pyg

assert "dgl" not in sys.modules
sys.modules["dgl"] = None
patch_pyg()

# A ring of five nodes, and one node alone. One link weighs nothing.
index, weight = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]]), torch.tensor([1.0, 1, 1, 1, 0])
x = torch.randn(6, 4, requires_grad=True)
data = Data(x=x, edge_index=index, edge_weight=weight)
adjacency = scipy.sparse.coo_matrix((np.ones(5), index.numpy()), (6, 6))
members = (adjacency + adjacency.T).toarray() + np.eye(6)
for sampler in (sp.KHop(1), sp.RandomWalk(length=1, seed=0)):
    for matrix in (sampler(data), sampler(index, 6), sampler(adjacency)):
        assert (matrix.to_scipy().toarray() == members).all()
walked = sp.RandomWalk(length=1, weight="edge_weight", seed=0)(data).to_scipy()
assert (walked[0, 1], walked[0, 4]) == (1, 0)

matrix = pickle.loads(pickle.dumps(sp.PoolingMatrix.from_scipy(adjacency + adjacency.T)))
torch.testing.assert_close(sp.SubgraphPool("sum")(matrix, x), torch.tensor(members).float() @ x)
for mode in ("mean", "gcn", "max", "attn"):
    pooled = sp.nn.SubgraphPool(mode, dim=4)(matrix.rows([0]), x)
    (gradient,) = torch.autograd.grad(pooled.sum(), x)
    assert gradient[[0, 1, 4]].any() and not gradient[[2, 3, 5]].any()
