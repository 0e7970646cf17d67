# EICR's Tables 7 and 10: lambda_max, and T as a fraction of training.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: eicr
train.select_by: last # as the reference does

matrix:
  backbone: motifs
  method: baseline
  mode: predcls # the paper has most of these in sgcls

sweeps:
  lambda_max: {method: eicr, setting: eicr.lambda_max, values: [0.7, 0.8, 0.9, 0.99]}
  T: {method: eicr, setting: eicr.T, values: [0.125, 0.25, 0.375, 0.5]}
