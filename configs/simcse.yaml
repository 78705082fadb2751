# SimCSE (Gao et al. 2021): a pretrained transformer sees the same text twice, under dropout.
modality: text
objective: {temperature: 0.05}
negatives: {views: other, both_directions: false}
encoder: {name: distilbert/distilbert-base-uncased}
train: {batch_size: 64}
text: {views: {split: none}}
