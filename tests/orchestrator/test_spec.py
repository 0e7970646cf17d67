import pytest

from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from tests.commands import sgg, sgg_json
from tests.helpers import ROOT, eicr_search, write_experiment

EVERYTHING = {"backbone": ["motifs", "transformer"], "method": ["baseline", "eicr"], "seed": [0, 1]}


def cells(shown):
    return [(trial["backbone"], trial["method"], trial["seed"]) for trial in shown["trials"]]


def test_the_matrix_with_exclusions_and_only(tmp_path):
    path = write_experiment(tmp_path, matrix=EVERYTHING, exclude=[{"backbone": "motifs", "method": "eicr"}])
    assert len(cells(sgg_json("plan", path))) == 6
    shown = sgg_json("plan", path, "--only", "seed=1", "--only", "method=eicr", "--only", "method=Baseline")
    assert cells(shown) == [("motifs", "baseline", 1), ("transformer", "baseline", 1), ("transformer", "eicr", 1)]


def test_later_layers_win(tmp_path):
    path = write_experiment(
        tmp_path,
        matrix={"backbone": ["motifs", "vctree"], "method": ["baseline", "slow-eicr"]},
        recipe="eicr",
        train={"lr": 0.5},
        methods={"slow-eicr": {"objective": "eicr", "train": {"lr": 0.25}}},
        overrides=[{"when": {"backbone": "vctree"}, "set": {"train.lr": 0.125}}],
    )
    settings = [trial["settings"] for trial in sgg_json("plan", path)["trials"]]
    assert [each["train.lr"] for each in settings] == [0.5, 0.25, 0.125, 0.125]
    assert (settings[1]["train.steps"], settings[1]["eicr.T"]) == (120_000, 30_000)
    forced = sgg_json("plan", path, "--set", "train.lr=1e-3", "--set", "matrix.seed=[3, 4]")["trials"]
    assert {(trial["settings"]["train.lr"], trial["seed"]) for trial in forced} == {(0.001, 3), (0.001, 4)}


def test_the_default_recipe_is_the_references(tmp_path):
    shown = sgg_json("plan", write_experiment(tmp_path, matrix={"backbone": ["motifs", "transformer"]}, train=None))
    recipes = [[t["settings"][f"train.{key}"] for key in ("lr", "batch_size", "schedule")] for t in shown["trials"]]
    assert recipes == [[0.12, 12, "plateau"], [0.016, 16, "multistep"]]


def test_a_file_as_people_type_it_plans_the_same(tmp_path):
    (tmp_path / "clean.yaml").write_text(
        "datasets: {toy: 'toy:60'}\nmatrix: {backbone: [vctree]}\ntrain: {lr: 0.001}\n"
    )
    typed = "datasets: toy:60\nmatrix:\n  backbone: VCTree\n  mode: PredCls\ntrain.lr: 1e-3\nmodel:\nsearch:\n"
    (tmp_path / "typed.yaml").write_bytes(typed.replace("\n", "\r\n").encode("utf-8-sig"))
    assert sgg_json("plan", tmp_path / "typed.yaml")["trials"] == sgg_json("plan", tmp_path / "clean.yaml")["trials"]


@pytest.mark.parametrize(("typed", "meant"), [("mR@100", "mR@100"), ("MR@100", "MR@100"), ("f@50", "F@50")])
def test_metrics_that_differ_in_case_stay_apart(tmp_path, typed, meant):
    [trial] = sgg_json("plan", write_experiment(tmp_path), "--set", f"train.select_by={typed}")["trials"]
    assert trial["settings"]["train.select_by"] == meant


def test_paths_start_at_the_file_and_variables_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "experiments").mkdir()
    datasets = {"near": "gqa200:data", "far": "gqa200:$SGG_DATA/gqa"}
    path = write_experiment(tmp_path / "experiments", datasets=datasets, word_vectors="../glove.txt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SGG_DATA", "shared")
    missing = sgg_json("plan", path)["missing"]
    expected = ["experiments/data/GQA_200_Test.json", "shared/gqa/GQA_200_Test.json", "glove.txt"]
    assert {str(tmp_path / name) for name in expected} <= set(missing)

    monkeypatch.delenv("SGG_DATA")
    refused = sgg("run", path, "--out", tmp_path / "out")
    assert refused.exit_code == 2
    assert "$SGG_DATA/gqa/GQA_200_Test.json (SGG_DATA is not set)" in refused.stderr
    assert not (tmp_path / "out").exists()


def test_data_replaces_the_datasets_also_in_searches(tmp_path):
    search = {"s": eicr_search(run_on={"dataset": "a"})}
    path = write_experiment(tmp_path, datasets={"a": "coco:a", "b": "coco:b"}, matrix=EVERYTHING, search=search)
    shown = sgg_json("plan", path, "--data", "toy:60")
    assert {each["dataset"] for each in [*shown["trials"], *(s["run_on"] for s in shown["searches"])]} == {"toy"}
    assert (len(shown["trials"]), shown["missing"]) == (8, [])


def test_data_takes_over_a_sole_datasets_rules_and_other_idle_rules_are_named(tmp_path):
    overrides = {"when": {"dataset": "a"}, "set": {"train.warmup_steps": 50}}
    path = write_experiment(tmp_path, datasets={"a": "coco:a"}, overrides=overrides)
    assert sgg_json("plan", path, "--data", "toy:60")["notices"] == ["train.steps stops short of train.warmup_steps."]
    shown = sgg_json("plan", path, "--data", "toy:60", "--set", "datasets.b=coco:b")
    assert shown["notices"] == ["overrides.0 matches no trial."]


def test_a_built_in_method_is_itself_in_any_case(tmp_path):
    path = write_experiment(tmp_path, matrix={"backbone": "motifs", "method": "EICR"}, methods={"EICR": {"eicr.T": 2}})
    assert sgg_json("plan", path)["trials"][0]["settings"]["eicr.T"] == 2


def test_a_space_may_be_nested_and_what_it_searches_is_shown_as_unknown(tmp_path):
    search = eicr_search(space={"eicr": {"T": {"low": 0.1, "high": 0.5}}})
    settings = sgg_json("plan", write_experiment(tmp_path, matrix=EVERYTHING, search={"s": search}))["trials"][2][
        "settings"
    ]
    assert (settings["eicr.T"], settings["eicr.lambda_max"]) == (None, 0.9)


def test_searches_are_shared_through_run_on_and_fixed_by_set(tmp_path):
    path = write_experiment(tmp_path, matrix=EVERYTHING, search={"s": eicr_search()})

    def searches(*changes):
        return [
            (each.template.cell.backbone, list(each.spec.space)) for each in Plan(load_spec(path, changes)).searches
        ]

    both = ["eicr.T", "eicr.lambda_max"]
    assert searches() == [("motifs", both), ("transformer", both)]
    assert searches("search.s.run_on.backbone=vctree") == [("vctree", both)]
    assert searches("search.s.run_on.backbone=vctree", "eicr.T=0.3") == [("vctree", ["eicr.lambda_max"])]
    assert searches("eicr.T=0.3", "eicr.lambda_max=0.8") == searches("search=null") == []
    assert Plan(load_spec(path, ["search.s.space.eicr.T.high=0.2"])).searches[0].spec.space["eicr.T"].high == 0.2


def with_search(**changes):
    return {"matrix": EVERYTHING, "search": {"s": eicr_search(**changes)}}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"eicr": {"lamda_max": 0.9}}, "eicr.lamda_max is not a setting. Did you mean 'eicr.lambda_max'?"),
        ({"alpha": 0.5}, "alpha is not a setting. Did you mean 'bayes.alpha' or 'camodule.alpha'?"),
        ({"serach": {}}, "serach is not a setting. Did you mean 'search'?"),
        ({"matrix": {"backbone": "motifs", "seeds": 1}}, "matrix.seeds is not a setting. Did you mean 'matrix.seed'?"),
        ({"matrix": {"backbone": "motif"}}, "matrix.backbone: 'motif' is not a choice. Did you mean 'motifs'?"),
        (
            {"matrix": {"backbone": "motifs", "method": "eirc"}},
            "matrix.method: 'eirc' is not a choice. Did you mean 'eicr'?",
        ),
        ({"matrix": {"backbone": "motifs", "mode": "sgdet"}}, "mode sgdet needs image features"),
        ({"features": "cached"}, "needs one of vision.detector and vision.backbone"),
        ({"features": "live", "vision.backbone": "resnet1"}, "timm has no model 'resnet1'"),
        ({"matrix": None}, "matrix is required"),
        ({"datasets": "gqa:x"}, "Did you mean 'gqa200'?"),
        ({"recipe": "adam"}, "recipe: 'adam' is not a choice. Did you mean 'adamw'?"),
        ({"resources": {"gpu": 1}}, "Did you mean 'resources.gpus'?"),
        ({"eicr": {"lambda_max": 1.5}}, "eicr.lambda_max: must be less than or equal to 1, not 1.5"),
        ({"train": {"steps": True}}, "train.steps: must be a number, not true"),
        ({"train": {"select_by": "mR100"}}, "Did you mean 'mR@100'?"),
        ({"train": {"select_by": "mr@100"}}, "could be mR@100 or MR@100"),
        ({"train": {"pairs_per_image": 64}}, "positives_per_image (256) must be below pairs_per_image (64)"),
        ({"model": {"hidden": 30}}, "model.hidden (30) must be a multiple of model.heads (8). The nearest is 32"),
        ({"matrix": EVERYTHING, "eicr": {"T": 30000}}, "eicr.T must be a fraction of training, or a whole number"),
        ({"objective": "eicr"}, "objective would change what a method is"),
        ({"methods": {"camodule": {"objective": "eicr"}}}, "methods.camodule.objective would change"),
        ({"methods": {"low": {"eicr.lambda_max": 0.7}}}, "no effect, since that method lacks 'objective: eicr'"),
        ({"overrides": {"when": {"seed": 9}, "set": {"train.lr": -1}}}, "overrides.0.set.train.lr: must be greater"),
        ({"exclude": {"method": []}}, "exclude.0.method"),
        ({"resources": {"gpus": True}}, "resources.gpus: must be a number"),
        (with_search() | {"methods": {"eicr": {"eicr.T": 0.1}}}, "by its method or an override, and also by search.s"),
        (with_search(space={"eicr.T": {"choices": [0.1, 0.2]}}), "its space has only 2 points"),
        ({"model.hidden": 8}, "model.hidden is set twice"),
        ({"exclude": {"backbone": "transformer"}}, "No trial is left"),
        ({"exclude": {"dataset": "toys"}}, "exclude.0.dataset: 'toys' is not a choice. Did you mean 'toy'?"),
        (
            {"overrides": {"when": {"seed": 9}, "set": {"lr": 1}}},
            "overrides.0.set.lr is not a setting. Did you mean 'train.lr'?",
        ),
        (with_search(trails=3), "search.s.trails is not a setting. Did you mean 'search.s.trials'?"),
        (with_search(random_starts=4), "trials (4) must exceed random_starts (4)"),
        (with_search(when={}), "baseline seed 0 does not use this setting"),
        (with_search(metric="test/F@100"), "is not a choice"),
        (with_search(space={"eicr.T": {"low": 2, "high": 8}}), "T is searched as a fraction"),
        (with_search(space={"eicr.T": {"low": 0.5, "high": 0.1}}), "low (0.5) must be below high (0.1)"),
        (with_search(space={"eicr.lambda_max": {"low": 0, "high": 1}}), "reaches an impossible value"),
        (with_search(space={"lambda_max": {"low": 0.5, "high": 1}}), "Did you mean 'eicr.lambda_max'?"),
        ({"matrix": EVERYTHING, "search": {"a": eicr_search(), "b": eicr_search()}}, "search.a and search.b both set"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_starts(tmp_path, entries, message):
    result = sgg("run", write_experiment(tmp_path, **entries), "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "train.stpes=3"], "--set train.stpes is not a setting. Did you mean 'train.steps'?"),
        (["--set", "train.steps"], "--set takes NAME=VALUE"),
        (["--only", "backbon=motifs"], "Did you mean 'backbone'?"),
        (["--only", "backbone=motif"], "Did you mean 'motifs'?"),
        (["--only", "seed=0"], "4 are left. Add, for example: --only backbone=motifs --only method=baseline"),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, options, message):
    result = sgg("trial", write_experiment(tmp_path, matrix=EVERYTHING), "--out", tmp_path / "out", *options)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  lr: 1\n  lr: 2\n", "line 3: the key 'lr' is repeated"),
        ("matrix: [a\n", "line 2"),
        ("name: !!python/object/apply:os.getcwd []\n", "line 1"),
        ("train: &loop {lr: *loop}\n", "line 1: an alias stands within its own anchor"),
        ("", "should hold 'name: value' entries"),
    ],
)
def test_broken_yaml_is_refused(tmp_path, text, message):
    (tmp_path / "broken.yaml").write_text(text)
    result = sgg("plan", tmp_path / "broken.yaml")
    assert result.exit_code == 2
    assert message in result.stderr


def test_table1_has_the_papers_recipes_and_names_its_missing_files(monkeypatch):
    monkeypatch.setenv("SGG_DATA", "/nowhere")
    shown = sgg_json("plan", ROOT / "experiments" / "table1.yaml")
    assert (len(shown["trials"]), shown["notices"]) == (108, [])
    for trial in shown["trials"]:
        recipe = [trial["settings"][f"train.{key}"] for key in ("lr", "batch_size", "steps")]
        reference = [0.016, 16, 16_000] if trial["backbone"] == "transformer" else [0.12, 12, 50_000]
        assert recipe == ([0.004, 4, 120_000] if "eicr" in trial["method"] else reference)
        assert trial["settings"].get("eicr.T") == (30_000 if trial["method"] == "eicr" else None)
    assert {"/nowhere/detectors/oiv6.pth", "/nowhere/vg150/image_data.json"} <= set(shown["missing"])


@pytest.mark.parametrize("name", ["quickstart", "gqa200-mini", "search"])
def test_the_shipped_experiments_search_all_four_settings_past_their_random_starts(name, monkeypatch):
    monkeypatch.delenv("SGG_DATA", raising=False)
    shown = sgg_json("plan", ROOT / "experiments" / f"{name}.yaml")
    assert all(search["trials"] >= 2 * search["random_starts"] for search in shown["searches"])
    searched = {key for search in shown["searches"] for key in search["space"]}
    assert {key for key in searched if not key.startswith("bayes.")} == {
        "camodule.alpha",
        "camodule.beta",
        "eicr.lambda_max",
        "eicr.T",
    }
