# All three modes on real photographs, with pretrained models that it downloads, sized for two CPU cores.
# It proves the pipeline. Its 211 training images cannot rank methods.
datasets: gqa200:$SGG_DATA/gqa200-pixels
word_vectors: $SGG_DATA/glove/glove.6B.50d.subset.txt

matrix:
  backbone: [motifs, vctree, transformer]
  mode: [predcls, sgcls, sgdet]
  method: [baseline, camodule, eicr]

features: cached
vision:
  backbone: timm/resnet18.a1_in1k
  hf_detector: facebook/detr-resnet-50
  image_size: 448
  max_detections: 40

recipe: adamw
model: {hidden: 64, pair: 128, heads: 4, feed_forward: 128, object_layers: 1, edge_layers: 1}
train:
  lr: 0.003
  batch_size: 8
  steps: 400
  warmup_steps: 30
  validate_every: 100
  log_every: 20
  pairs_per_image: 64
  positives_per_image: 32
camodule: {width: 64, feed_forward: 128, dropout: 0}

overrides:
  # The tree loss can have very large gradients. Clipped at 5, they leave little for the other losses.
  - when: {backbone: vctree}
    set: {train.clip_norm: 1000}
