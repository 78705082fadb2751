train: {batch_size: 64}
vector: {views: {replace: 0.1}}
