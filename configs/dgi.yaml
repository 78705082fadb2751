# DGI (Veličković et al. 2019): tell a graph's nodes from nodes with shuffled features.
modality: node
objective: {kind: local-global}
encoder: {name: gcn, options: {width: 512, layers: 1, activation: prelu}}
train: {batch_size: 20000, lr: 0.001, weight_decay: 0}
node: {views: {walk: 0, mask_columns: 0}}
