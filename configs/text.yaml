# The default for text: a bag of words and their pieces; two disjoint parts of a text are positives.
modality: text
train: {batch_size: 512}
text: {views: {split: random}}
