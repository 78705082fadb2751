train: {batch_size: 64, lr: 0.001, precision: fp32}
finetune: {smoothing: 0.1}
