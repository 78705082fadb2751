train.lr: {low: 0.001, high: 0.02, log: true}
objective.temperature: {low: 0.05, high: 1.0, log: true}
image.views.crop: {low: 0.1, high: 0.9}
image.views.jitter: {low: 0.0, high: 1.0}
image.views.flip: [0, 0.5]
