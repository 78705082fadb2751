# The default for given pairs: one encoder if the sides are of one kind, and otherwise two.
modality: pair
pairing: {kind: columns}
negatives: {views: other}
image: {views: {crop: 0.8, jitter: 0.2, grey: 0, rotation: 0}}
text: {views: {drop_words: 0.1}}
vector: {views: {mask: 0.1}}
