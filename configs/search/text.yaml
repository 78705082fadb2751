objective.temperature: {low: 0.03, high: 0.5, log: true}
text.views.split: [none, random, span]
text.views.drop_words: {low: 0.05, high: 0.5}
