# A small matrix and a small search on synthetic scenes. It needs no download.
datasets: toy:600

matrix:
  backbone: [motifs, vctree, transformer]
  mode: [predcls, sgcls, sgdet]
  method: [baseline, camodule, eicr]

features: cached
vision:
  backbone: test_resnet # a tiny timm network, here with random weights
  pretrained: false
  image_size: 288
recipe: adamw
model: {hidden: 32, pair: 64, heads: 4, feed_forward: 64, object_layers: 1, edge_layers: 1}
train: {lr: 0.005, batch_size: 16, steps: 400, warmup_steps: 30, validate_every: 100, log_every: 20}
camodule: {width: 32, feed_forward: 64}

search:
  eicr:
    when: {method: eicr}
    run_on: {backbone: transformer, mode: predcls} # all backbones and modes take its winner
    trials: 8
    random_starts: 3
    space:
      eicr.lambda_max: {low: 0.5, high: 0.99}
      eicr.T: {low: 0.05, high: 0.45}
  camodule:
    when: {method: camodule}
    run_on: {backbone: transformer, mode: predcls}
    trials: 6
    random_starts: 3
    space:
      camodule.alpha: {low: 0.0, high: 1.0}
      camodule.beta: {low: 0.2, high: 0.8}
