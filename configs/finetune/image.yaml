train: {batch_size: 64}
finetune: {steps: 600, scratch_steps: 2400, smoothing: 0.1}
image: {views: {crop: 0.5, grey: 0, rotation: 0}}
