# CAModule's Tables V and VI: without optimising the pair distribution P, and with each half of the similarity alone.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: reference
train.select_by: last # as the reference does

matrix:
  backbone: [motifs, vctree, transformer]
  method: [baseline, camodule-no-rules, camodule-cosine, camodule-euclidean, camodule]

methods:
  camodule-no-rules: {logit_module: camodule, camodule.rules: false}
  camodule-cosine: {logit_module: camodule, camodule.alpha: 1}
  camodule-euclidean: {logit_module: camodule, camodule.alpha: 0}
