# SimGRACE (Xia et al. 2022): no augmentation; the second view goes through perturbed weights.
pairing: {kind: weights, noise: 1.0}
objective: {kind: decoupled, temperature: 0.2}
negatives: {views: other}
encoder: {name: gin, options: {width: 32, layers: 3, readout: sum}, head: [96, 96]}
train: {epochs: 20, lr: 0.01}
graph: {views: {drop_nodes: 0}}
node: {views: {walk: 0, mask_columns: 0}}
