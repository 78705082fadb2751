# The default for one large graph: a linear map of propagated features, with near nodes as positives.
modality: node
train: {batch_size: 1024}
node: {views: {mask_columns: 0.5}}
