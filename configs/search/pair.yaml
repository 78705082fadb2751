objective.temperature: {low: 0.02, high: 0.3, log: true}
train.batch_size: [64, 128, 256, 512]
