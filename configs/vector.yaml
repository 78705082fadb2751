# The default for rows of numbers: an MLP; each view redraws some of a row's numbers (SCARF).
modality: vector
vector: {views: {replace: 0.3}}
