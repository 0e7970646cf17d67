# CAModule's Table VIII: time for each image, with and without the module. The runs are short, so ignore their scores.
datasets: {vg150: "vg150:$SGG_DATA/vg150"}
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt
features: live
vision.detector: $SGG_DATA/detectors/vg150.pth
recipe: reference

matrix:
  backbone: [motifs, vctree, transformer]
  method: [baseline, camodule]

train: {steps: 500, warmup_steps: 100, schedule: constant, select_by: last}
resources: {max_concurrent: 1} # so that no trial slows another
