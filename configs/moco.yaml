# MoCo (He et al. 2020): negatives from a queue of a momentum encoder's keys.
objective: {kind: infonce}
# Sized for runs of a few thousand steps. In far longer ones, raise the size and the momentum.
negatives: {kind: queue, size: 1024, queue_momentum: 0.9, both_directions: false}
encoder: {head: [256, 128]}
