# The parts of the bayes rule, and gamma as a dial between R and mR. Only the baseline and EICR train.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: eicr
train.select_by: last # as the reference does

matrix:
  backbone: [motifs, vctree, transformer]
  method: [baseline, eicr, bayes, bayes-no-counts, bayes-no-neighbours, bayes-no-discount]

model.frequency_bias: none # for every method alike
methods:
  bayes-no-counts: {decision: bayes, bayes: {mix: 0, unseen: 1}}
  bayes-no-neighbours: {decision: bayes, bayes.beta: 1}
  bayes-no-discount: {decision: bayes, bayes.unseen: 1}

sweeps:
  gamma: {method: bayes, setting: bayes.gamma, values: [0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9]}
