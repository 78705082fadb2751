# GraphCL on nodes (You et al. 2020): DGI, with the summaries of two augmented views.
modality: node
objective: {kind: local-global}
encoder: {name: gcn, options: {width: 512, layers: 1, activation: prelu}}
train: {batch_size: 20000, lr: 0.001, weight_decay: 0}
node: {views: {walk: 0, mask_columns: 0, drop_edges: 0.1, add_edges: 0.1}}
