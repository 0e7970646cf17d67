# EICR's Tables 3 and 4: each subset of the three environments, with the penalty and without the curriculum.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: eicr
train.select_by: last # as the reference does

matrix:
  backbone: motifs
  method:
    - baseline
    - normal
    - balanced
    - over
    - normal+balanced
    - normal+over
    - balanced+over
    - eicr-no-curriculum
    - eicr

methods:
  normal: {objective: eicr, eicr: {curriculum: none, environments: [normal]}}
  balanced: {objective: eicr, eicr: {curriculum: none, environments: [balanced]}}
  over: {objective: eicr, eicr: {curriculum: none, environments: [over_balanced]}}
  normal+balanced: {objective: eicr, eicr: {curriculum: none, environments: [normal, balanced]}}
  normal+over: {objective: eicr, eicr: {curriculum: none, environments: [normal, over_balanced]}}
  balanced+over: {objective: eicr, eicr: {curriculum: none, environments: [balanced, over_balanced]}}
  eicr-no-curriculum: {objective: eicr, eicr.curriculum: none}
