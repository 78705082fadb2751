train.lr: {low: 0.0003, high: 0.03, log: true}
objective.temperature: {low: 0.05, high: 2.0, log: true}
node.views.mask_columns: {low: 0.0, high: 0.8}
node.views.walk: {low: 0, high: 5}
