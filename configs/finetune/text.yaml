train: {batch_size: 64}
