# The default for many small graphs: a wide GIN, trained gently so that it keeps its counts.
modality: graph
train: {batch_size: 128}
graph: {views: {drop_nodes: 0.1}}
