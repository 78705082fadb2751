"""The `module:Class` encoders of the 0.4 fixtures.

Do not edit or reformat this file: a stored run holds the SHA-256 digest of its source.
"""

import torch
from torch import nn


class VectorEncoder(nn.Module):
    def __init__(self, features, width=4):
        super().__init__()
        self.linear = nn.Linear(features, width)

    def forward(self, rows):
        return self.linear(rows).tanh()


class ImageEncoder(nn.Module):
    def __init__(self, channels, size):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 2, size // 2, stride=size // 2)

    def forward(self, images):
        return self.convolution(images).tanh()


class TextEncoder(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 4)

    def forward(self, tokens, mask):
        return (self.embedding(tokens) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class NodeEncoder(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, 4)

    def forward(self, x, edge_index):
        hidden = self.linear(x).tanh()
        return hidden.index_add(0, edge_index[1], hidden[edge_index[0]])


class GraphEncoder(NodeEncoder):
    def forward(self, x, edge_index, batch):
        nodes = super().forward(x, edge_index)
        return torch.zeros(int(batch.max()) + 1, nodes.shape[1]).index_add(0, batch, nodes)
