# CLIP (Radford et al. 2021): a tower for each side, InfoNCE both ways, a learned temperature.
modality: pair
pair: {shared: false}
objective: {temperature: 0.07, learn_temperature: true}
