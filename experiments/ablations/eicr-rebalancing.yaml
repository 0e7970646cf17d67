# EICR's Table 8: against BBN-style resampling and class-balanced reweighting.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: eicr
train.select_by: last # as the reference does

matrix:
  backbone: motifs
  method: [baseline, resampling, reweighting, eicr]
