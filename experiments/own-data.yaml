# A starting point for your own annotations: a small model on labels and boxes, which needs no images and no download.
#   sgg run experiments/own-data.yaml --data coco:PATH
datasets: coco:../data

matrix:
  backbone: transformer
  mode: predcls
  method: [baseline, eicr, bayes]

recipe: adamw
model: {hidden: 64, pair: 128, frequency_bias: none, heads: 4, feed_forward: 128, object_layers: 1, edge_layers: 1}
train: {lr: 0.005, steps: 1500, validate_every: 250, pairs_per_image: 64, positives_per_image: 32}

# To use the images too, add these, and sgcls and sgdet to the modes. The models are downloaded.
# features: cached
# vision: {backbone: timm/resnet18.a1_in1k, hf_detector: facebook/detr-resnet-50, image_size: 448, max_detections: 40}
# word_vectors: glove.6B.200d
