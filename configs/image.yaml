# The default for images: SimCLR with a small CNN, sized for a CPU.
modality: image
encoder: {name: small-cnn}
