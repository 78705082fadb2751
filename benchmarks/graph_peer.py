"""Plain PyG loops for GraphCL and GRACE, and a supervised GCN. None uses contraray."""

import itertools
import time
import warnings

import torch
import torch.nn.functional as F
from torch import nn

with warnings.catch_warnings(action="ignore"):
    from torch_geometric.data import InMemoryDataset
    from torch_geometric.io import read_planetoid_data, read_tu_data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import GCNConv, GINConv, global_add_pool
    from torch_geometric.utils import dropout_edge, dropout_node, mask_feature


def head(*widths):
    inner, middle, outer = widths
    return nn.Sequential(
        nn.Linear(inner, middle, bias=False),
        nn.BatchNorm1d(middle),
        nn.ReLU(),
        nn.Linear(middle, outer),
    )


class Gin(nn.Module):
    def __init__(self, features, width=32, layers=3):
        super().__init__()
        self.layers = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(inner, width), nn.ReLU(), nn.Linear(width, width)))
            for inner in [features] + [width] * (layers - 1)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))
        self.head = head(*[width * layers] * 3)

    def forward(self, x, edge_index, batch, graphs):
        sums = []
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(layer(x, edge_index)).relu()
            sums.append(global_add_pool(x, batch, graphs))
        return self.head(torch.cat(sums, 1))


class Gcn(nn.Module):
    def __init__(self, features, width=256):
        super().__init__()
        self.first, self.second = GCNConv(features, width), GCNConv(width, width)
        self.head = nn.Linear(width, 128)

    def forward(self, x, edge_index):
        return self.head(F.elu(self.second(F.elu(self.first(x, edge_index)), edge_index)))


def seconds_a_step(model, losses, warmup, steps, bf16):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    device = next(model.parameters()).device
    for step in range(warmup + steps):
        if step == warmup:
            torch.get_device_module(device).synchronize()
            started = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = next(losses)
        loss.backward()
        optimizer.step()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / steps


def graphcl(folder, device="cpu", loaders=0):
    """The model, and its losses. The graphs are a list, which collates faster than a data set."""
    dataset = InMemoryDataset()
    dataset.data, dataset.slices, _ = read_tu_data(str(folder), folder.name)
    ahead = {"num_workers": loaders, "persistent_workers": loaders > 0, "pin_memory": loaders > 0}
    loader = DataLoader(list(dataset), 128, shuffle=True, drop_last=True, **ahead)
    model = Gin(dataset[0].x.shape[1]).to(device)

    def view(batch):
        edges, _, kept = dropout_node(batch.edge_index, 0.2, batch.num_nodes, relabel_nodes=True)
        edges, _ = dropout_edge(edges, 0.2, force_undirected=True)
        return F.normalize(model(batch.x[kept], edges, batch.batch[kept], batch.num_graphs).float())

    def losses():
        for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
            batch = batch.to(device, non_blocking=True)
            logits = (view(batch) @ view(batch).T).float() / 0.2
            others = logits.exp() * (1 - torch.eye(len(logits), device=device))
            yield ((others.sum(0).log() + others.sum(1).log()) / 2 - logits.diagonal()).mean()

    return model, losses()


def grace(folder, device="cpu"):
    graph = read_planetoid_data(str(folder), folder.name).to(device)
    features, model = F.normalize(graph.x), Gcn(graph.x.shape[1]).to(device)

    def view():
        edges, _ = dropout_edge(graph.edge_index, 0.3, force_undirected=True)
        return F.normalize(model(mask_feature(features, 0.3)[0], edges).float())

    def loss():
        a, b = view(), view()
        between = (a / 0.7 @ b.T).exp_()
        own = [(z / 0.7 @ z.T).exp_().sum(1) - torch.e ** (1 / 0.7) for z in (a, b)]
        totals = (between.sum(1) + own[0]).log() + (between.sum(0) + own[1]).log()
        return (totals / 2 - (a * b).sum(1) / 0.7).mean()

    return model, iter(loss, None)


def supervised_gcn(folder, seed):
    """Kipf and Welling's: the test accuracy at the epoch with the best validation accuracy."""
    torch.manual_seed(seed)
    graph = read_planetoid_data(str(folder), folder.name)
    features = F.normalize(graph.x, p=1).to_sparse()
    first = GCNConv(graph.x.shape[1], 16, cached=True)
    second = GCNConv(16, int(graph.y.max()) + 1, cached=True)
    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": second.parameters()}]
    optimizer = torch.optim.Adam(groups, 0.01)

    def logits(training):
        values = F.dropout(features.values(), 0.5, training)
        x = torch.sparse_coo_tensor(features.indices(), values, features.shape, is_coalesced=True)
        hidden = F.dropout(first(x, graph.edge_index).relu(), 0.5, training)
        return second(hidden, graph.edge_index)

    accuracies = []
    for _ in range(200):
        optimizer.zero_grad()
        F.cross_entropy(logits(True)[graph.train_mask], graph.y[graph.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (logits(False).argmax(1) == graph.y).float()
        accuracies.append([right[mask].mean().item() for mask in (graph.val_mask, graph.test_mask)])
    return max(accuracies, key=lambda pair: pair[0])[1]
