train.lr: {low: 0.00003, high: 0.01, log: true}
objective.temperature: {low: 0.03, high: 0.5, log: true}
graph.views:
  - {drop_nodes: 0.1}
  - {drop_nodes: 0, subgraph: 0.2}
  - {drop_nodes: 0, mask_nodes: 0.1}
  - {drop_nodes: 0, drop_edges: 0.1, add_edges: 0.1}
