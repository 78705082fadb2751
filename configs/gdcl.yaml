# GDCL (Zhao et al. 2021): views that spare clusters, and less weight on negatives within one.
modality: node
objective: {temperature: 0.7}
selection: {kind: debias}
encoder: {name: gcn, options: {width: 256, layers: 2, activation: elu}, head: [128]}
train: {batch_size: 2048, lr: 0.001, weight_decay: 0}
node:
  views:
    {walk: 0, drop_edges: 0.3, add_edges: 0.1, drop_nodes: 0.1, mask_columns: 0.15, centrality: degree, clusters: 12}
