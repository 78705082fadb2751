# InstDisc (Wu et al. 2018): one view, told from a memory bank's other rows by NCE.
objective: {kind: nce, temperature: 0.25, proximal: 5}
negatives: {kind: bank, size: 1024, both_directions: false}
# A record's bank row is an epoch old, so it is a poor match for a small crop.
image: {views: {crop: 0.5}}
