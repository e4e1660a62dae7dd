"""Each method's defining mechanism, against its definition written out in dense matrices."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch
from torch.nn import functional

import subpool_dgl as sp
from subpool_dgl.baselines import eerm, egi, gtrans, mixup, ssreg, strurw
from subpool_dgl.baselines.parts import adversarial, ppmi
from subpool_dgl.baselines.parts.altered import AlteredGraph, WeightedMessages
from subpool_dgl.data.synthetic import BlockModel
from subpool_dgl.features.prepared import GraphStore
from subpool_dgl.features.splits import Split
from subpool_dgl.nn import MessageGraph
from subpool_dgl.nn.distances import compute_mmd
from subpool_dgl.training.objectives import SupervisedTask
from tests.graphs import build_graph, edited, pair, prepared_by_dgl, steps

B = sp.baselines
CPU = torch.device("cpu")
assert_close = torch.testing.assert_close


def start_pretraining(model, source, target):
    """A method's `Pretraining` and loss, on an untrained network."""
    schema = model.fit(source, target=target, epochs=0).ensemble.schema
    labelled = model.prepare_inputs(source, GraphStore()), Split.from_masks(source).train
    task = SupervisedTask([labelled], [], schema.compute_score)
    run = B.Pretraining(model.network_, task, model.prepare_inputs(target, GraphStore()), epochs=10)
    torch.manual_seed(0)
    return run, model.make_loss(run)


def build_adjacency(data):
    return torch.from_numpy(steps(prepared_by_dgl(data.graph), "in").toarray()).float()


def normalize_symmetric(weights):
    return weights / weights.sum(1, keepdim=True).sqrt() / weights.sum(0, keepdim=True).sqrt()


def gcn_layers(network, matrix, x):
    outputs = []
    for layer in network.backbone.layers:
        x = network.backbone.activation(matrix @ x @ layer.weight + layer.bias)
        outputs.append(x)
    return outputs


def run_dense_layers(network, data):
    return gcn_layers(network, normalize_symmetric(build_adjacency(data)), data.graph.ndata["feat"])


def compute_risk(logits, data):
    mask = data.graph.ndata["train_mask"]
    return functional.cross_entropy(logits[mask], data.graph.ndata["label"][mask])


def domain_losses(discriminator, source, target):
    def compute_side_loss(x, label):
        if discriminator.first is not None:
            x = discriminator.first(x).relu()
        logits = discriminator.last(x)
        return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    return compute_side_loss(source, 0), compute_side_loss(target, 1)


def assert_adversarial(run, loss, risk, domain, reversal):
    """The discriminator lowers `domain`, and the encoder raises it."""
    encoder, self_weight = (
        run.network.backbone.layers[0].weight,
        run.auxiliary_modules[0].last.weight,
    )
    assert_close(loss, risk + domain)
    actual = torch.autograd.grad(loss, [encoder, self_weight])
    assert_close(
        actual[0], torch.autograd.grad(risk - reversal * domain, encoder, retain_graph=True)[0]
    )
    assert_close(actual[1], torch.autograd.grad(domain, self_weight)[0])


def shifted_pair():
    source, target = pair()
    return source, sp.GraphData(edited(target, feat=target.graph.ndata["feat"] + 1))


@pytest.mark.parametrize(("epoch", "reversal"), [(0, 0.1), (7, 0.2)])
def test_dann_reverses_the_discriminators_gradient(epoch, reversal):
    source, target = pair(60)
    run, loss = start_pretraining(B.DANN(), source, target)
    source_z, target_z = (run_dense_layers(run.network, data)[-1] for data in (source, target))
    domain = sum(domain_losses(run.auxiliary_modules[0], source_z, target_z))
    assert_adversarial(
        run, loss(epoch), compute_risk(run.network.head(source_z), source), domain, reversal
    )


def test_cdan_conditions_on_detached_predictions():
    source, target = pair(60)[0], pair(45)[1]
    run, loss = start_pretraining(B.CDAN(), source, target)
    run.auxiliary_modules[0].dropout = 0
    nodes = [run_dense_layers(run.network, data)[-1] for data in (source, target)]
    products = [
        torch.einsum("nc,nd->ncd", run.network.head(z).softmax(1).detach(), z).flatten(1)
        for z in nodes
    ]
    domain = sum(domain_losses(run.auxiliary_modules[0], *products)) / 2
    reversal = 2 / (1 + np.exp(-10 * 0.3)) - 1
    assert adversarial.compute_reversal_strength(0.3) == pytest.approx(reversal)
    assert_adversarial(
        run, loss(3), compute_risk(run.network.head(nodes[0]), source), domain, reversal
    )


def test_grade_aligns_every_layer_and_the_logits():
    source, target = pair(60)[0], pair(40)[1]
    run, loss = start_pretraining(B.GRADE(weight=0.5, layers=3), source, target)
    layers = [run_dense_layers(run.network, data) for data in (source, target)]
    subtrees = [torch.cat([*z, run.network.head(z[-1])], 1) for z in layers]
    sides = domain_losses(run.auxiliary_modules[0], *subtrees)
    domain, risk = (
        0.5 * (0.6 * sides[0] + 0.4 * sides[1]),
        compute_risk(subtrees[0][:, -4:], source),
    )
    assert_adversarial(run, loss(3), risk, domain, adversarial.compute_reversal_strength(0.3))


def test_srgnn_adds_five_moments_and_closes_the_gap():
    source, target = shifted_pair()
    run, loss = start_pretraining(B.SRGNN(), source, target)
    source_z, target_z = (run_dense_layers(run.network, data)[-1] for data in (source, target))
    a, b = (
        z.tanh().detach().numpy() for z in (source_z[source.graph.ndata["train_mask"]], target_z)
    )
    gaps = [a.mean(0) - b.mean(0)]
    gaps += [scipy.stats.moment(a, k) - scipy.stats.moment(b, k) for k in range(2, 6)]
    expected = compute_risk(run.network.head(source_z), source) + float(
        sum(map(np.linalg.norm, gaps))
    )
    assert_close(loss(0), expected)
    models = (B.SRGNN(weight=w).fit(source, target=target, epochs=60, lr=0.01) for w in (0, 1))
    free, aligned = (
        sp.diagnostics.cmd(m.embed(source).tanh(), m.embed(target).tanh()) for m in models
    )
    assert aligned < free / 3


def dense_mmd(source, target):
    points, n = torch.cat([source, target]), len(source)
    squares = (points[:, None] - points).square().sum(2)
    mean = squares.detach().sum() / (len(points) ** 2 - len(points))
    kernel = sum((-squares / (mean * 2.0**k)).exp() for k in range(-2, 3))
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


def test_mmd_value_and_gradient_match_definition():
    torch.manual_seed(0)
    sides = [(torch.randn(n, 5).double() + n / 200).requires_grad_() for n in (400, 150)]
    assert_close(compute_mmd(*sides), dense_mmd(*sides))
    assert_close(
        torch.autograd.grad(3 * compute_mmd(*sides), sides),
        torch.autograd.grad(3 * dense_mmd(*sides), sides),
    )


def test_a2gnn_propagates_only_on_target():
    source, target = pair(60)
    model = B.A2GNN(steps=3, weight=10)
    run, loss = start_pretraining(model, source, target)
    on_source, on_target = (normalize_symmetric(build_adjacency(data)) for data in (source, target))
    source_z = gcn_layers(run.network, torch.eye(60), source.graph.ndata["feat"])[-1]
    target_z = gcn_layers(run.network, on_target.matrix_power(3), target.graph.ndata["feat"])[-1]
    assert_close(
        loss(0),
        compute_risk(run.network.head(on_source @ source_z), source)
        + 10 * dense_mmd(source_z, target_z),
    )
    assert_close(model.embed(target), on_target @ target_z)


def test_walk_visits_match_transition_matrix(monkeypatch):
    monkeypatch.setattr(ppmi, "WALKS_PER_NODE", 20_000)
    monkeypatch.setattr(ppmi, "NODE_CHUNK_SIZE", 2)
    graph = build_graph([(0, 1), (1, 2), (3, 1), (2, 3)], 5)
    step = steps(graph, "both").toarray() / np.array([1, 3, 2, 2, 1])[:, None]
    expected = sum((11 - k) / 10 * np.linalg.matrix_power(step, k) for k in range(1, 11))
    actual = ppmi.count_walk_visits(MessageGraph(graph, directed=True), seed=0).toarray() / 20_000
    np.testing.assert_allclose(actual, expected, atol=0.04)


def dense_ppmi(data):
    counts = torch.from_numpy(ppmi.count_walk_visits(MessageGraph(data.graph), 0).toarray())
    probabilities = (counts / counts.sum(1, keepdim=True)).nan_to_num()
    weights = (
        (probabilities / probabilities.sum(0) * (probabilities.sum(0) > 0).sum() / 10)
        .log()
        .nan_to_num()
        .clamp(min=0)
    )
    return weights + torch.diag(weights.diag() == 0)


def two_branches(network, data):
    local = run_dense_layers(network, data)[-1]
    wide = gcn_layers(network, normalize_symmetric(dense_ppmi(data)), data.graph.ndata["feat"])[-1]
    scores = [score(z) for score, z in zip(network.branch_scores, (local, wide), strict=True)]
    probabilities = torch.cat(scores, 1).softmax(1)
    return probabilities[:, :1] * local + probabilities[:, 1:] * wide


def test_udagcn_mixes_in_the_ppmi_branch_and_lowers_the_entropy():
    source, target = pair(90)
    run, loss = start_pretraining(B.UDAGCN(), source, target)
    run.auxiliary_modules[0].dropout = 0
    source_z, target_z = (two_branches(run.network, data) for data in (source, target))
    entropy = torch.distributions.Categorical(logits=run.network.head(target_z)).entropy().mean()
    weights = [
        p for p in (*run.network.parameters(), *run.auxiliary_modules.parameters()) if p.ndim > 1
    ]
    rest = compute_risk(run.network.head(source_z), source) + 0.01 * 0.8 * entropy
    rest = rest + 0.003 * sum(weight.mean() for weight in weights)
    domain = sum(domain_losses(run.auxiliary_modules[0], source_z, target_z))
    actual, encoder = loss(8), run.network.backbone.layers[0].weight
    assert_close(actual, rest + domain)
    assert_close(
        torch.autograd.grad(actual, encoder), torch.autograd.grad(rest - 0.05 * domain, encoder)
    )


def test_ssreg_finds_the_highest_frequencies_and_smooths_them():
    source, target = pair(200)
    run, _ = start_pretraining(B.SSReg(), source, target)
    laplacian = torch.diag(build_adjacency(target).sum(1)) - build_adjacency(target)
    vectors = ssreg.compute_top_eigenvectors(run.target, 60)
    actual = (vectors * (laplacian @ vectors)).sum(0)
    assert_close(actual[:20], torch.linalg.eigvalsh(laplacian).flip(0)[:20], rtol=0.03, atol=0)

    def measure_roughness(weight):
        model = B.SSReg(weight=weight).fit(source, target=target, epochs=30, lr=0.01)
        return (
            (torch.linalg.eigh(laplacian).eigenvectors.T @ model.embed(target))
            .diff(dim=0)
            .abs()
            .mean()
        )

    assert measure_roughness(10) < measure_roughness(0) / 5


def test_ssreg_critic_estimates_shift_with_unit_gradient(monkeypatch):
    monkeypatch.setattr(ssreg, "CRITIC_LEARNING_RATE", 0.01)
    torch.manual_seed(0)
    critic, points = ssreg.Critic(1, CPU), torch.randn(200, 1)
    for _ in range(40):
        critic.train_steps(points + 2, points)
    assert 1.5 < abs(critic.estimate_distance(points + 2, points)) < 3


def test_strurw_gives_the_source_the_targets_connection_rates():
    source = sp.split(BlockModel(300, homophily=0.9, degree=30).generate_graph(0), 1, 0)
    target = BlockModel(200, homophily=0.4, degree=30).generate_graph(1)
    run, loss = start_pretraining(B.StruRW(strength=1, start=0.5), source, target)
    classes, members = (
        source.graph.ndata["label"],
        functional.one_hot(source.graph.ndata["label"]).float(),
    )

    def compute_rates(weights, members):
        weights = weights - torch.diag(weights.diag())
        return members.T @ weights @ members / members.sum(0).outer(members.sum(0))

    predictions = run.network.head(run_dense_layers(run.network, target)[-1]).argmax(1)
    target_rates = compute_rates(
        build_adjacency(target), functional.one_hot(predictions, 4).float()
    )
    assert_close(
        strurw.compute_connection_rates(run.target, predictions, 4), target_rates, equal_nan=True
    )
    ratios = (target_rates / compute_rates(build_adjacency(source), members)).nan_to_num(1, 1)[
        classes
    ][:, classes]
    for epoch, weights in ((4, 1), (5, ratios.fill_diagonal_(1))):
        nodes = gcn_layers(
            run.network,
            normalize_symmetric(build_adjacency(source)) * weights,
            source.graph.ndata["feat"],
        )
        assert_close(loss(epoch), compute_risk(run.network.head(nodes[-1]), source))


@pytest.mark.parametrize("backbone", ["gcn", "sage"])
def test_mixup_uses_both_neighborhoods(backbone):
    source, target = pair(50)
    run, loss = start_pretraining(B.Mixup(backbone), source, target)
    model, ids, partners = run.network.backbone, torch.arange(0, 50, 2), torch.randperm(25)
    other = torch.arange(50).index_put((ids,), ids[partners])
    edges, clean = build_adjacency(source), source.graph.ndata["feat"]

    def layer_at(layer, centers, rows):
        if backbone == "gcn":
            self_weight = normalize_symmetric(edges).diag()[rows, None]
            total = (normalize_symmetric(edges) @ clean)[rows] + self_weight * (
                centers - clean[rows]
            )
            return model.activation(total @ layer.weight + layer.bias)
        neighbours = layer.fc_neigh(edges @ clean / edges.sum(1, keepdim=True))[rows]
        return model.activation(functional.normalize(layer.fc_self(centers) + neighbours))

    mixed = 0.3 * clean + 0.7 * clean[other]
    for layer in model.layers:
        mixed = 0.3 * layer_at(layer, mixed, torch.arange(50)) + 0.7 * layer_at(layer, mixed, other)
        clean = layer_at(layer, clean, torch.arange(50))
    assert_close(
        mixup.compute_mixed_embeddings(model, run.sources[0].graph, ids, partners, 0.3), mixed[ids]
    )
    assert len({loss(0).item() for _ in range(3)}) == 3


def test_eerms_editors_toggle_edges_and_follow_reinforce():
    source, target = pair(50)
    run, _ = start_pretraining(B.EERM(), source, target)
    editors = eerm.EdgeEditors(run.sources[0].graph, B.EERM(edits=3, candidates=8))
    assert all(len(set(row)) == 8 for row in editors.partners.tolist())
    choices = editors.sample_edits()
    toggles = torch.zeros(50, 50).scatter_(1, editors.partners.gather(1, choices[1]), 1)
    assert (toggles.sum(1) == 3).all()
    actual = editors.apply_edits(choices[1]).messages.matrix.to_scipy().toarray()
    assert_close(
        torch.from_numpy(actual), (build_adjacency(source) - toggles).abs().fill_diagonal_(1)
    )
    logits = editors.logits.clone().requires_grad_()
    (-0.3 * (logits.gather(2, choices).sum() - logits.logsumexp(2).sum())).backward()
    torch.optim.AdamW([logits], lr=0.005, weight_decay=0).step()
    editors.apply_reward(choices, 0.3)
    assert_close(editors.logits, logits.detach())


def test_eerms_editors_draw_from_their_softmax():
    run, _ = start_pretraining(B.EERM(), *pair(3000))
    editors = eerm.EdgeEditors(run.sources[0].graph, B.EERM(edits=1, candidates=3))
    editors.logits[:] = torch.tensor([0.1, 0.3, 0.6]).log()
    assert_close(
        editors.sample_edits().flatten().bincount() / 9000,
        torch.tensor([0.1, 0.3, 0.6]),
        atol=0.02,
        rtol=0,
    )


def test_eerm_minimises_the_variance_of_the_edited_graphs_risks(monkeypatch):
    source, target = pair(50)
    seen, edit = [], eerm.EdgeEditors.apply_edits
    monkeypatch.setattr(
        eerm.EdgeEditors, "apply_edits", lambda *given: seen.append(edit(*given)) or seen[-1]
    )
    run, loss = start_pretraining(B.EERM(beta=0.001), source, target)
    actual, risks = loss(0), []
    for graph in seen:
        edges = torch.from_numpy(graph.messages.matrix.to_scipy().toarray())
        nodes = gcn_layers(run.network, normalize_symmetric(edges), source.graph.ndata["feat"])[-1]
        risks.append(compute_risk(run.network.head(nodes), source).item())
    assert len(set(risks)) == 3
    assert actual.item() == pytest.approx(np.var(risks, ddof=1) + 0.001 * np.mean(risks), rel=1e-3)


def test_egi_encoder_discriminates_ego_graphs_without_labels():
    source, _ = pair()
    shuffled = edited(source, label=source.graph.ndata["label"].roll(1))
    first, second = (B.EGI().fit(data, epochs=60, lr=0.01) for data in (source, shuffled))
    assert torch.equal(first.embed(source), second.embed(source))
    assert first.score(source) > 0.8 > second.score(source)
    # Guessing between a true and a false edge costs 2 log 2.
    assert first.history_["fit"].losses[-1] < 1 < 1.35 < first.history_["fit"].losses[0]


def test_egi_samples_edges_outwards_from_the_centre():
    path = build_graph([(i, i + 1) for i in range(8)], 9)
    path.ndata.update(feat=torch.eye(9), label=torch.arange(9) % 2)
    run, _ = start_pretraining(B.EGI(), sp.GraphData(path), sp.GraphData(path))
    discriminator = egi.EgoEdgeDiscriminator(9, 4)
    discriminator.encode_edges(run.sources[0].graph, torch.tensor([4]), fanout=30).sum().backward()
    assert discriminator.feature_weight.grad.any(1).nonzero().flatten().tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("budget", [1, 5, 100])
def test_gtrans_projects_scores_onto_budget(budget):
    scores = np.random.default_rng(0).normal(0.5, 1, 20)
    nearest = scipy.optimize.minimize(
        lambda x: np.square(x - scores).sum(),
        np.zeros(20),
        bounds=[(0, 1)] * 20,
        constraints={"type": "ineq", "fun": lambda x: budget - x.sum()},
    )
    np.testing.assert_allclose(
        gtrans.project_onto_budget(torch.tensor(scores), budget), nearest.x, atol=1e-3
    )


@pytest.mark.parametrize(("backbone", "deletes"), [("gcn", True), ("sage", True), ("gat", False)])
def test_gtrans_changes_the_graph_and_not_the_model(backbone, deletes):
    source, target = pair()
    model = B.GTrans(backbone, rounds=4, feature_lr=0.05, budget=0.1).fit(source, epochs=20)
    erm = sp.SubgraphClassifier(backbone, None).fit(source, epochs=20)
    graph = model.prepare_graph(model.ensemble.schema, target, GraphStore())
    adaptation = gtrans.GraphAdaptation(
        erm.network_.create_copy().requires_grad_(False), graph, model
    )

    def sum_losses():
        torch.manual_seed(0)
        return sum(
            adaptation.compute_contrastive_loss(torch.zeros_like(adaptation.scores))
            for _ in range(5)
        )

    before = sum_losses()
    messages, features = adaptation.optimize_graph()
    assert sum_losses() < before - 0.1
    assert not torch.equal(features, target.graph.ndata["feat"])
    gone = build_adjacency(target) - torch.from_numpy(messages.matrix.to_scipy().toarray())
    assert gone.min() == 0 and torch.equal(gone, gone.T) and bool(gone.any()) == deletes
    assert gone.sum() <= 0.1 * (build_adjacency(target).sum() - 300)
    model.predict(target)
    assert_close(model.network_.state_dict(), erm.network_.state_dict())


def test_weighted_messages_have_the_gradient_of_the_dense_product(device):
    source, target = pair(40)
    model = sp.SubgraphClassifier(sampler=None, device=device).fit(source, epochs=0)
    graph = model.prepare_graph(model.ensemble.schema, target, GraphStore())
    weights = torch.rand(graph.messages.matrix.nnz, device=device).add(0.1).requires_grad_()
    dense = torch.zeros(40, 40, device=device).masked_scatter(
        build_adjacency(target).bool().to(device), weights
    )
    expected = gcn_layers(
        model.network_, normalize_symmetric(dense), target.graph.ndata["feat"].to(device)
    )[-1]
    actual = model.network_.encode_nodes(
        AlteredGraph.from_original(graph, WeightedMessages(graph.messages, weights, True))
    )
    assert_close(actual, expected)
    assert_close(
        *(torch.autograd.grad(z.square().sum(), weights) for z in (actual, expected)),
        atol=1e-4,
        rtol=1e-3,
    )


def test_multitask_trains_on_both_graphs_at_once():
    source, target = pair(80)
    losses = B.MultiTask().fit(source, target=target, epochs=1).history_["fit"].losses
    network = B.MultiTask().fit(source, target=target, epochs=0).network_
    risks = [
        compute_risk(network.head(run_dense_layers(network, data)[-1]), data)
        for data in (source, target)
    ]
    assert losses[0] == pytest.approx((risks[0] + risks[1]).item() / 2)
