# SimCLR (Chen et al. 2020): two views, with the rest of the global batch as negatives.
objective: {kind: infonce}
negatives: {kind: batch, views: both}
