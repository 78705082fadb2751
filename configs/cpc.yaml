# CPC (van den Oord et al. 2018): a GRU's summary of a sequence's past picks out its future.
pairing: {kind: future}
objective: {temperature: 0.1}
negatives: {views: other, both_directions: false}
encoder: {name: gru, head: []}
train: {batch_size: 128}
text: {views: {split: none}}
vector: {views: {replace: 0}}
