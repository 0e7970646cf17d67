# CAModule's Figures 8 to 10: alpha and beta, with the zero-shot pair recall zpR.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: reference
train.select_by: last # as the reference does

matrix:
  backbone: motifs
  method: baseline

sweeps:
  alpha: {method: camodule, setting: camodule.alpha, values: [0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]}
  beta: {method: camodule, setting: camodule.beta, values: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]}
