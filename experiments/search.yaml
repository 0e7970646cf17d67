# table1.yaml with alpha, beta, lambda_max and T searched on validation, on cached features. Each dataset has one search
# for each method, on Motifs in PredCls, and all its backbones and modes take the winner.
datasets:
  vg150: vg150:$SGG_DATA/vg150
  gqa200: gqa200:$SGG_DATA/gqa200
  oiv6: oiv6:$SGG_DATA/oiv6
word_vectors: $SGG_DATA/glove/glove.6B.200d.txt

matrix:
  backbone: [motifs, vctree, transformer]
  mode: [predcls, sgcls, sgdet]
  method: [baseline, camodule, eicr, baseline-eicr-recipe]

features: cached # on GPUs, --set resources.gpus=0.25 runs four such trials on each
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

search:
  camodule:
    when: {method: camodule}
    run_on: {backbone: motifs, mode: predcls}
    trials: 24
    parallel: 4
    space:
      camodule.alpha: {low: 0.0, high: 1.0}
      camodule.beta: {low: 0.2, high: 0.8}
  eicr:
    when: {method: eicr}
    run_on: {backbone: motifs, mode: predcls}
    trials: 24
    parallel: 4
    space:
      eicr.lambda_max: {low: 0.5, high: 0.99}
      eicr.T: {low: 0.05, high: 0.45}
