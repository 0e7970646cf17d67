# The papers' main table: 3 datasets x 3 backbones x 3 modes x {baseline, camodule, eicr}, and a baseline on EICR's
# recipe. docs/table1.md says which files it needs. '--set features=cached' makes it the cheap version.
datasets:
  vg150: vg150:$SGG_DATA/vg150
  gqa200: gqa200:$SGG_DATA/gqa200
  oiv6: oiv6:$SGG_DATA/oiv6
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt

matrix:
  backbone: [motifs, vctree, transformer]
  mode: [predcls, sgcls, sgdet]
  method: [baseline, camodule, eicr, baseline-eicr-recipe]

features: live
resources: {gpus: 1} # on CPUs the whole table would take years
recipe: reference
train.select_by: last # as the reference does
methods:
  eicr: {recipe: eicr}
  baseline-eicr-recipe: {recipe: eicr}

overrides:
  - when: {dataset: vg150}
    set: {vision.detector: $SGG_DATA/detectors/vg150.pth}
  - when: {dataset: gqa200}
    set: {vision.detector: $SGG_DATA/detectors/gqa200.pth}
  - when: {dataset: oiv6}
    set: {vision.detector: $SGG_DATA/detectors/oiv6.pth, evaluation.open_images: true}
