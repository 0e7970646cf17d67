# Published scores, in percent. A row is "dataset backbone mode method", and a list is for K = 20, 50 and 100.
# The papers' AVG and MR columns are worked out from these.
#
# `sgg report` shows them beside results on a dataset of that format with at least so many images:
full_datasets:
  vg150: {train: 55000, test: 26000}
  gqa200: {train: 50000, test: 8000}
  oiv6: {train: 120000, test: 5000}

# A second-hand figure was not read in the paper that reports it. EICR's come from a third party's reading notes, and
# those that disagree with their own row are left out.
sources:
  - paper: CAModule
    place: arXiv 2503.17862, Table I
    rows:
      vg150 motifs predcls baseline: {mR: [12.2, 15.5, 16.8]}
      vg150 motifs sgcls baseline: {mR: [7.2, 9.0, 9.5]}
      vg150 motifs sgdet baseline: {mR: [5.2, 7.2, 8.5]}
      vg150 motifs predcls camodule: {mR: [32.5, 36.7, 39.3]}
      vg150 motifs sgcls camodule: {mR: [18.8, 21.1, 24.7]}
      vg150 motifs sgdet camodule: {mR: [11.7, 16.3, 18.2]}
      vg150 vctree predcls baseline: {mR: [12.4, 15.4, 16.6]}
      vg150 vctree sgcls baseline: {mR: [6.3, 7.5, 8.0]}
      vg150 vctree sgdet baseline: {mR: [4.9, 6.6, 7.7]}
      vg150 vctree predcls camodule: {mR: [35.2, 38.4, 40.5]}
      vg150 vctree sgcls camodule: {mR: [21.7, 23.2, 25.9]}
      vg150 vctree sgdet camodule: {mR: [12.3, 16.4, 19.6]}
      vg150 transformer predcls baseline: {mR: [12.4, 16.0, 17.5]}
      vg150 transformer sgcls baseline: {mR: [7.7, 9.6, 10.2]}
      vg150 transformer sgdet baseline: {mR: [5.3, 7.3, 8.8]}
      vg150 transformer predcls camodule: {mR: [34.1, 37.6, 39.4]}
      vg150 transformer sgcls camodule: {mR: [16.7, 21.3, 23.9]}
      vg150 transformer sgdet camodule: {mR: [12.2, 16.6, 19.3]}
      gqa200 motifs predcls baseline: {mR: [11.7, 15.4, 16.3]}
      gqa200 motifs sgcls baseline: {mR: [6.8, 8.6, 9.4]}
      gqa200 motifs sgdet baseline: {mR: [4.4, 6.8, 8.6]}
      gqa200 motifs predcls camodule: {mR: [31.7, 37.2, 38.7]}
      gqa200 motifs sgcls camodule: {mR: [12.9, 19.1, 20.6]}
      gqa200 motifs sgdet camodule: {mR: [11.9, 16.9, 18.4]}
      gqa200 vctree predcls baseline: {mR: [11.9, 14.3, 16.2]}
      gqa200 vctree sgcls baseline: {mR: [6.8, 7.3, 7.8]}
      gqa200 vctree sgdet baseline: {mR: [3.8, 6.1, 7.4]}
      gqa200 vctree predcls camodule: {mR: [33.6, 37.7, 39.8]}
      gqa200 vctree sgcls camodule: {mR: [14.0, 19.6, 21.7]}
      gqa200 vctree sgdet camodule: {mR: [12.0, 17.3, 19.7]}
      gqa200 transformer predcls baseline: {mR: [12.3, 15.2, 17.7]}
      gqa200 transformer sgcls baseline: {mR: [7.3, 8.4, 9.6]}
      gqa200 transformer sgdet baseline: {mR: [5.1, 6.6, 7.9]}
      gqa200 transformer predcls camodule: {mR: [33.9, 38.3, 40.2]}
      gqa200 transformer sgcls camodule: {mR: [13.7, 18.8, 20.8]}
      gqa200 transformer sgdet camodule: {mR: [12.3, 17.5, 19.6]}
  - paper: CAModule
    place: arXiv 2503.17862, Table II
    rows:
      vg150 motifs predcls baseline: {R: [59.5, 66.0, 67.9]}
      vg150 motifs sgcls baseline: {R: [35.8, 39.1, 39.9]}
      vg150 motifs sgdet baseline: {R: [25.1, 32.1, 36.9]}
      vg150 motifs predcls camodule: {R: [55.9, 59.8, 63.4]}
      vg150 motifs sgcls camodule: {R: [30.1, 36.8, 38.2]}
      vg150 motifs sgdet camodule: {R: [22.7, 29.1, 32.7]}
      vg150 vctree predcls baseline: {R: [59.8, 66.2, 68.1]}
      vg150 vctree sgcls baseline: {R: [37.0, 40.5, 41.4]}
      vg150 vctree sgdet baseline: {R: [24.7, 31.5, 36.2]}
      vg150 vctree predcls camodule: {R: [56.3, 60.6, 63.8]}
      vg150 vctree sgcls camodule: {R: [30.8, 38.6, 40.2]}
      vg150 vctree sgdet camodule: {R: [23.1, 29.8, 33.4]}
      vg150 transformer predcls baseline: {R: [58.5, 65.0, 66.7]}
      vg150 transformer sgcls baseline: {R: [35.6, 38.9, 39.8]}
      vg150 transformer sgdet baseline: {R: [24.0, 30.3, 33.3]}
      vg150 transformer predcls camodule: {R: [55.5, 59.4, 61.7]}
      vg150 transformer sgcls camodule: {R: [29.3, 36.4, 37.9]}
      vg150 transformer sgdet camodule: {R: [22.6, 28.6, 32.8]}
  - paper: CAModule
    place: arXiv 2503.17862, Table V
    rows:
      vg150 motifs predcls baseline: {zR: [4.2, 7.3, 9.4]}
      vg150 motifs sgcls baseline: {zR: [0.2, 0.7, 1.7]}
      vg150 motifs sgdet baseline: {zR: [0.0, 0.0, 0.3]}
      vg150 motifs predcls camodule-no-rules: {zR: [7.0, 10.8, 13.5]}
      vg150 motifs sgcls camodule-no-rules: {zR: [2.1, 3.4, 4.9]}
      vg150 motifs sgdet camodule-no-rules: {zR: [0.3, 1.1, 2.5]}
      vg150 motifs predcls camodule: {zR: [9.5, 16.7, 20.3]}
      vg150 motifs sgcls camodule: {zR: [2.1, 5.1, 7.6]}
      vg150 motifs sgdet camodule: {zR: [1.4, 2.1, 3.7]}
      vg150 vctree predcls baseline: {zR: [4.3, 7.7, 10.3]}
      vg150 vctree sgcls baseline: {zR: [0.4, 0.7, 2.1]}
      vg150 vctree sgdet baseline: {zR: [0.0, 0.0, 0.5]}
      vg150 vctree predcls camodule-no-rules: {zR: [6.6, 11.3, 13.8]}
      vg150 vctree sgcls camodule-no-rules: {zR: [2.0, 3.4, 4.7]}
      vg150 vctree sgdet camodule-no-rules: {zR: [0.3, 0.9, 2.3]}
      vg150 vctree predcls camodule: {zR: [8.1, 14.5, 18.4]}
      vg150 vctree sgcls camodule: {zR: [1.3, 5.1, 7.2]}
      vg150 vctree sgdet camodule: {zR: [1.1, 1.6, 3.2]}
      vg150 transformer predcls baseline: {zR: [4.1, 7.9, 11.3]}
      vg150 transformer sgcls baseline: {zR: [0.3, 0.7, 2.3]}
      vg150 transformer sgdet baseline: {zR: [0.0, 0.0, 0.4]}
      vg150 transformer predcls camodule-no-rules: {zR: [6.4, 9.6, 13.1]}
      vg150 transformer sgcls camodule-no-rules: {zR: [1.9, 3.2, 4.2]}
      vg150 transformer sgdet camodule-no-rules: {zR: [0.2, 0.7, 2.1]}
      vg150 transformer predcls camodule: {zR: [8.5, 15.4, 19.7]}
      vg150 transformer sgcls camodule: {zR: [1.5, 4.8, 8.4]}
      vg150 transformer sgdet camodule: {zR: [1.2, 1.7, 4.6]}
  - paper: CAModule
    place: arXiv 2503.17862, Table VI
    rows:
      vg150 motifs predcls camodule-no-rules: {mR: [21.5, 31.2, 34.5]}
      vg150 motifs sgcls camodule-no-rules: {mR: [14.2, 17.1, 19.8]}
      vg150 motifs sgdet camodule-no-rules: {mR: [10.2, 14.1, 15.8]}
      vg150 motifs predcls camodule-cosine: {zR: [8.9, 12.5, 16.3], mR: [30.6, 35.4, 37.9]}
      vg150 motifs sgcls camodule-cosine: {zR: [2.9, 5.0, 6.6], mR: [17.4, 19.5, 22.8]}
      vg150 motifs sgdet camodule-cosine: {zR: [1.1, 2.6, 3.4], mR: [11.3, 15.2, 17.5]}
      vg150 motifs predcls camodule-euclidean: {zR: [8.4, 11.6, 15.7], mR: [29.7, 34.7, 36.6]}
      vg150 motifs sgcls camodule-euclidean: {zR: [2.2, 4.7, 5.4], mR: [17.2, 18.8, 21.7]}
      vg150 motifs sgdet camodule-euclidean: {zR: [0.8, 2.6, 3.1], mR: [10.2, 14.9, 17.1]}
      vg150 vctree predcls camodule-no-rules: {mR: [25.8, 31.5, 34.7]}
      vg150 vctree sgcls camodule-no-rules: {mR: [13.7, 17.2, 20.3]}
      vg150 vctree sgdet camodule-no-rules: {mR: [9.4, 14.3, 16.1]}
      vg150 vctree predcls camodule-cosine: {zR: [8.2, 12.9, 16.6], mR: [31.0, 36.2, 38.5]}
      vg150 vctree sgcls camodule-cosine: {zR: [3.5, 5.1, 6.5], mR: [18.1, 20.8, 24.1]}
      vg150 vctree sgdet camodule-cosine: {zR: [0.9, 2.1, 2.7], mR: [11.4, 15.8, 18.3]}
      vg150 vctree predcls camodule-euclidean: {zR: [7.9, 11.3, 16.1], mR: [30.5, 34.6, 37.1]}
      vg150 vctree sgcls camodule-euclidean: {zR: [3.1, 4.5, 5.2], mR: [18.4, 20.4, 23.3]}
      vg150 vctree sgdet camodule-euclidean: {zR: [0.8, 1.7, 2.4], mR: [11.0, 15.2, 17.6]}
      vg150 transformer predcls camodule-no-rules: {mR: [25.5, 30.8, 34.1]}
      vg150 transformer sgcls camodule-no-rules: {mR: [13.8, 16.7, 19.6]}
      vg150 transformer sgdet camodule-no-rules: {mR: [9.8, 14.0, 15.5]}
      vg150 transformer predcls camodule-cosine: {zR: [7.7, 11.3, 15.5], mR: [30.8, 34.5, 37.4]}
      vg150 transformer sgcls camodule-cosine: {zR: [2.8, 4.7, 6.1], mR: [17.0, 19.2, 22.4]}
      vg150 transformer sgdet camodule-cosine: {zR: [1.1, 2.3, 3.2], mR: [11.9, 16.3, 18.4]}
      vg150 transformer predcls camodule-euclidean: {zR: [6.3, 10.6, 15.1], mR: [29.5, 34.0, 36.2]}
      vg150 transformer sgcls camodule-euclidean: {zR: [2.6, 4.3, 5.5], mR: [16.9, 18.5, 21.8]}
      vg150 transformer sgdet camodule-euclidean: {zR: [0.9, 1.7, 2.8], mR: [11.3, 15.5, 17.9]}
  - paper: CAModule
    place: arXiv 2503.17862, Table VII
    rows:
      vg150 motifs predcls multiplicative: {mR: [12.2, 15.4, 16.7]}
      vg150 motifs sgcls multiplicative: {mR: [6.4, 7.6, 8.3]}
      vg150 motifs sgdet multiplicative: {mR: [4.5, 5.9, 7.7]}
      vg150 vctree predcls multiplicative: {mR: [11.7, 15.2, 16.3]}
      vg150 vctree sgcls multiplicative: {mR: [6.4, 7.6, 8.1]}
      vg150 vctree sgdet multiplicative: {mR: [4.1, 5.5, 7.1]}
      vg150 transformer predcls multiplicative: {mR: [13.5, 16.6, 18.9]}
      vg150 transformer sgcls multiplicative: {mR: [6.7, 8.6, 9.8]}
      vg150 transformer sgdet multiplicative: {mR: [6.6, 8.3, 9.4]}
  - paper: EICR
    place: as quoted in arXiv 2503.17862, Table I
    second_hand: true
    rows:
      gqa200 motifs predcls eicr: {mR: [~, 36.3, 38.0]}
      gqa200 motifs sgcls eicr: {mR: [~, 17.2, 18.2]}
      gqa200 motifs sgdet eicr: {mR: [~, 16.0, 18.0]}
      gqa200 vctree predcls eicr: {mR: [~, 35.9, 37.4]}
      gqa200 vctree sgcls eicr: {mR: [~, 17.8, 18.6]}
      gqa200 vctree sgdet eicr: {mR: [~, 14.7, 16.3]}
  - paper: EICR
    place: Min et al., 2023, Table 1
    second_hand: true
    rows:
      vg150 motifs predcls baseline-eicr-recipe: {R: [~, 65.2, 67.0], mR: [~, 14.8, 16.1], F: [~, 24.1, 26.0]}
      vg150 motifs predcls eicr: {R: [~, 55.3, 57.4], mR: [~, 34.9, 37.0], F: [~, 42.8, 45.0]}
      vg150 vctree predcls baseline-eicr-recipe: {R: [~, 65.4, 67.2], mR: [~, 16.7, 18.2], F: [~, 26.6, 28.6]}
      vg150 vctree predcls eicr: {R: [~, 56.0, 57.9], mR: [~, 35.6, 37.9], F: [~, 43.6, 45.8]}
      vg150 vctree sgcls eicr: {R: [~, 39.4, 40.5], mR: [~, 26.2, 27.4]}
      vg150 vctree sgdet eicr: {R: [~, 26.0, 30.1], mR: [~, 15.2, 17.5], F: [~, 19.2, 22.1]}
      vg150 transformer predcls baseline-eicr-recipe: {R: [~, 63.6, 65.7], mR: [~, ~, 19.6], F: [~, 27.9, 30.2]}
      vg150 transformer predcls eicr: {R: [~, 52.8, 54.7], mR: [~, 36.9, 39.1], F: [~, 43.5, 45.6]}
      vg150 transformer sgcls eicr: {R: [~, 31.4, 32.4], mR: [~, 21.6, 22.4], F: [~, 25.6, 26.5]}
      vg150 transformer sgdet eicr: {R: [~, 23.7, 27.7], mR: [~, 17.3, 19.7], F: [~, 20.0, 23.0]}
  - paper: EICR
    place: Min et al., 2023, Table 5
    second_hand: true
    rows:
      vg150 motifs sgcls eicr: {R: [~, 34.5, 35.4], mR: [~, 20.8, 21.8], F: [~, 25.9, 27.0]}
      vg150 motifs sgcls eicr-no-curriculum: {R: [~, 39.3, 40.1], mR: [~, 15.4, 16.1], F: [~, 22.1, 23.0]}
      vg150 motifs sgcls eicr-fixed-normal: {R: [~, 39.2, 40.0], mR: [~, 14.8, 15.8], F: [~, 21.5, 22.7]}
      vg150 motifs sgcls eicr-fixed-over: {R: [~, 35.6, 36.4], mR: [~, 18.1, 19.1], F: [~, 24.0, 25.1]}
  - paper: EICR
    place: Min et al., 2023, Table 7
    second_hand: true
    rows:
      vg150 motifs sgcls eicr lambda_max=0.7: {R: [~, 37.1, 38.0], mR: [~, 18.0, 19.0], F: [~, 24.3, 25.2]}
      vg150 motifs sgcls eicr lambda_max=0.8: {R: [~, 36.2, 37.1], mR: [~, 19.1, 20.0], F: [~, 25.0, 26.0]}
      vg150 motifs sgcls eicr lambda_max=0.9: {R: [~, 34.5, 35.4], mR: [~, 20.8, 21.8], F: [~, 25.9, 27.0]}
      vg150 motifs sgcls eicr lambda_max=0.99: {R: [~, 27.6, 28.7], mR: [~, 20.9, 21.9], F: [~, 23.8, 24.8]}
  - paper: EICR
    place: Min et al., 2023, Table 6
    second_hand: true
    rows:
      vg150 motifs predcls eicr-no-penalty: {R: [~, 52.4, 54.4], mR: [~, 35.4, 37.4], F: [~, 42.2, 44.3]}
  - paper: EICR
    place: Min et al., 2023, Table 8
    second_hand: true
    rows:
      vg150 motifs predcls resampling: {R: [~, 56.0, 57.7], mR: [~, 19.4, 21.3], F: [~, 28.8, 31.1]}
      vg150 motifs predcls reweighting: {R: [~, 54.7, 56.5], mR: [~, 17.3, 18.6], F: [~, 26.3, 28.0]}
  - paper: EICR
    place: Min et al., 2023, Table 9
    second_hand: true
    rows:
      vg150 motifs predcls baseline-eicr-recipe: {mT: [~, 7.9, 8.8]}
      vg150 motifs predcls eicr: {mT: [~, 17.8, 19.2]}
      vg150 motifs sgcls baseline-eicr-recipe: {mT: [~, 3.1, 3.4]}
      vg150 motifs sgcls eicr: {mT: [~, 8.3, 8.9]}
      vg150 motifs sgdet baseline-eicr-recipe: {mT: [~, 2.0, 2.4]}
      vg150 motifs sgdet eicr: {mT: [~, 5.8, 6.6]}
      vg150 vctree predcls baseline-eicr-recipe: {mT: [~, 8.4, 9.3]}
      vg150 vctree predcls eicr: {mT: [~, 18.3, 19.7]}
      vg150 vctree sgcls baseline-eicr-recipe: {mT: [~, 4.3, 4.8]}
      vg150 vctree sgcls eicr: {mT: [~, 11.6, 12.4]}
      vg150 vctree sgdet baseline-eicr-recipe: {mT: [~, 1.7, 2.1]}
      vg150 vctree sgdet eicr: {mT: [~, 5.8, 6.7]}
      vg150 transformer predcls baseline-eicr-recipe: {mT: [~, 9.6, 10.6]}
      vg150 transformer predcls eicr: {mT: [~, 18.8, 20.3]}
      vg150 transformer sgcls baseline-eicr-recipe: {mT: [~, 3.3, 3.7]}
      vg150 transformer sgcls eicr: {mT: [~, 8.9, 9.4]}
      vg150 transformer sgdet baseline-eicr-recipe: {mT: [~, 2.4, 2.9]}
      vg150 transformer sgdet eicr: {mT: [~, 6.7, 7.6]}
  - paper: CAModule
    place: arXiv 2503.17862, Table IV
    rows:
      oiv6 transformer sgdet camodule: {oi_R: [~, 77.4, ~], wmAP_rel: 40.3, wmAP_phr: 43.0, score_wtd: 48.8}
