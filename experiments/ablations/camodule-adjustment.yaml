# CAModule's Table VII: against its multiplicative logit adjustment, and the usual additive one. Both reuse the baseline.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: reference
train.select_by: last # as the reference does

matrix:
  backbone: [motifs, vctree, transformer]
  method: [baseline, multiplicative, additive, camodule]

search:
  tau:
    when: {method: additive}
    trials: 8
    space:
      additive.tau: {low: 0.1, high: 1.2}
