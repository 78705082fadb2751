train.lr: {low: 0.0002, high: 0.01, log: true}
objective.temperature: {low: 0.05, high: 1.0, log: true}
vector.views.replace: {low: 0.05, high: 0.7}
vector.views.noise: [0, 0.3]
