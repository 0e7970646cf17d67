# EICR's Table 9, mT@K, and what the relation NMS of its code adds. The rows with NMS train nothing more.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: eicr
train.select_by: last # as the reference does

matrix:
  backbone: [motifs, vctree, transformer]
  method: [baseline, eicr, baseline-nms, eicr-nms]

methods:
  baseline-nms: {evaluation.relation_nms: true}
  eicr-nms: {objective: eicr, evaluation.relation_nms: true}
