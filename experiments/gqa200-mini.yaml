# PredCls on real GQA200 annotations, from labels and boxes alone, sized for two CPU cores.
# The widths and the recipe were chosen on the validation split.
datasets: gqa200:$SGG_DATA/gqa200-mini
word_vectors: $SGG_DATA/glove/glove.6B.50d.subset.txt

matrix:
  backbone: [motifs, vctree, transformer]
  mode: predcls
  method: [baseline, camodule, eicr, bayes]

features: none
recipe: adamw
model:
  hidden: 64
  pair: 128
  frequency_bias: none # for every method alike; on this little data it ruins zR
  heads: 4
  feed_forward: 128
  object_layers: 1
  edge_layers: 1
train:
  lr: 0.005
  weight_decay: 0.2
  steps: 3000
  pairs_per_image: 64
  positives_per_image: 32
camodule: {width: 64, feed_forward: 128, dropout: 0}

overrides:
  # The tree loss starts with very large gradients. Clipped at 5, they leave little for the predicate loss.
  - when: {backbone: vctree}
    set: {train.clip_norm: 1000}

search:
  camodule:
    when: {method: camodule}
    run_on: {backbone: transformer} # the fastest; all three backbones take its winner
    trials: 16
    random_starts: 6
    space:
      camodule.alpha: {low: 0.0, high: 1.0}
      camodule.beta: {low: 0.2, high: 0.8}
  eicr:
    when: {method: eicr}
    run_on: {backbone: transformer}
    trials: 16
    random_starts: 6
    space:
      eicr.lambda_max: {low: 0.5, high: 0.99}
      eicr.T: {low: 0.05, high: 0.45}
  bayes: # from the baseline's stored logits, with no training
    when: {method: bayes}
    run_on: {backbone: transformer}
    trials: 16
    random_starts: 6
    space:
      bayes.gamma: {low: 0.5, high: 0.75} # above this F is flat, and R falls below EICR's
      bayes.mix: {low: 0.15, high: 0.4} # above this, and above that beta, zR falls
      bayes.alpha: {low: 0.4, high: 1.0}
      bayes.beta: {low: 0.2, high: 0.6}
