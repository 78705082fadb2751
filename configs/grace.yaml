# GRACE (Zhu et al. 2020): drop edges and mask features uniformly; InfoNCE over nodes.
modality: node
objective: {temperature: 0.7}
encoder: {name: gcn, options: {width: 256, layers: 2, activation: elu}, head: [128]}
train: {batch_size: 2048, lr: 0.001, weight_decay: 0}
node: {views: {walk: 0, drop_edges: 0.3, mask_columns: 0.3}}
