# GraphCL (You et al. 2020): each view drops nodes or keeps a subgraph; the paper's GIN and loss.
modality: graph
objective: {kind: decoupled, temperature: 0.2}
negatives: {views: other}
encoder: {name: gin, options: {width: 32, layers: 3, readout: sum}, head: [96, 96]}
train: {epochs: 20, lr: 0.01}
graph: {views: {drop_nodes: 0.2, subgraph: 0.2, combine: one}}
