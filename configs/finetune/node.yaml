train: {batch_size: 1024, precision: fp32}
finetune: {lr_share: 0.02}
