# EICR's Tables 5 and 6: without the curriculum, without each of its two schedules, and without the IRM penalty.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: eicr
train.select_by: last # as the reference does

matrix:
  backbone: motifs
  method: [baseline, eicr-no-curriculum, eicr-fixed-normal, eicr-fixed-over, eicr-no-penalty, eicr]
  mode: predcls # the paper has most of these in sgcls

methods:
  eicr-no-curriculum: {objective: eicr, eicr.curriculum: none}
  eicr-fixed-normal: {objective: eicr, eicr.curriculum: over_balanced}
  eicr-fixed-over: {objective: eicr, eicr.curriculum: normal}
  eicr-no-penalty: {objective: eicr, eicr.irm_weight: 0}
