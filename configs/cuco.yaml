# CuCo (Chu et al. 2021): GraphCL's views, with negatives admitted from the easiest to the hardest.
modality: graph
objective: {kind: infonce, temperature: 0.2}
selection: {kind: curriculum, curriculum: {pacing: linear}}
encoder: {name: gin, options: {width: 32, layers: 3, readout: sum}, head: [96, 96]}
train: {epochs: 20, lr: 0.01}
graph: {views: {drop_nodes: 0.2, subgraph: 0.2, combine: one}}
