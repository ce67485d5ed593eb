"""How a study file is read and expanded into rows, and how its mistakes are reported."""

import pytest

from vqalab import InputError
from vqalab.study.study import Study

BASE = "data: {format: shapes}\nmodel: {family: gvqa}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, name="study.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return Study.load(tmp_path / name, overrides)

    return load


def test_a_dotted_key_changes_one_value_and_a_mapping_replaces_its_block(load):
    study = load(
        BASE
        + """train: {epochs: 7, lr: 1e-4, vcc: {lr: 1e-2}}
variants:
  no:
  dotted: {train.epochs: 3, model.vcc_loss: no}
  block: {train: {epochs: 3}, model: {family: san}}"""
    )
    base, dotted, block = (row.recipe for row in study.rows)
    assert study.rows[0].variant == "no"
    assert (base.train["ap"].lr, base.train["vcc"].lr, base.train["vcc"].epochs) == (1e-4, 1e-2, 7)
    assert (dotted.train["acp"].lr, dotted.train["acp"].epochs) == (1e-4, 3)
    assert not dotted.model.vcc_loss
    assert (block.family, block.train["san"].lr) == ("san", 1e-3)


def test_the_grid_crosses_only_variants_that_have_its_setting_and_leave_it_open(load):
    study = load(
        BASE
        + """variants:
  gvqa: {}
  full: {model.question: full}
  fixed: {model.clusters: 7}
  san: {model: {family: san}}
grid: {model.clusters: [25, 50]}"""
    )
    baselines = {row.label: study.baseline_of(row) for row in study.rows}
    assert {label: row.label if row else None for label, row in baselines.items()} == {
        "gvqa (clusters=25)": None,
        "gvqa (clusters=50)": "gvqa (clusters=25)",
        "full (clusters=25)": "gvqa (clusters=25)",
        "full (clusters=50)": "gvqa (clusters=50)",
        "fixed": "gvqa (clusters=25)",
        "san": "gvqa (clusters=25)",
    }


def test_an_axis_never_hides_what_a_variant_sets(load):
    variants = "variants: {a: {}, b: {train.lr: 0.5, features.size: 64}}\n"
    study = load(
        BASE + variants + "grid: {train.vcc.lr: [0.1], features: [{layer: 1}, {layer: 2}]}"
    )
    recipes = [row.recipe for row in study.rows if row.variant == "b"]
    settings = [(r.train["vcc"].lr, r.features.size, r.features.layer) for r in recipes]
    assert settings == [(0.5, 64, 1), (0.5, 64, 2)]


def test_overrides_reach_variants_and_fix_an_axis(load):
    text = BASE + "variants: {a: {model.question: full}, b: {}}\ngrid: {train.lr: [0.1, 0.2]}"
    study = load(text, "train.lr=0.5", "variants.a.model.question=main", "seeds=[4, 5]")
    assert [row.recipe.train["vcc"].lr for row in study.rows] == [0.5, 0.5]
    assert (study.rows[0].recipe.model.question, study.schema.seeds) == ("main", [4, 5])


def test_paths_are_relative_to_where_they_were_written(load, tmp_path, monkeypatch):
    parent = "name: parent\ndata: {format: table, path: q.csv}\nmodel: {family: san}"
    load(parent, name="base/parent.yaml")
    child = "extends: base/parent.yaml\ndata.images: images"
    study = load(child, name="child.yaml")
    data = study.rows[0].recipe.data
    assert (data.path, data.images) == (tmp_path / "base" / "q.csv", tmp_path / "images")
    assert study.name == "child"
    monkeypatch.chdir(tmp_path.parent)
    assert load(child, "data.path=x.csv").rows[0].recipe.data.path == tmp_path.parent / "x.csv"


# These nine lines of YAML aliases would expand to 8**9 values.
BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("seed: [1]", "line 3: seed: unknown key; did you mean 'seeds'"),
        ("Train: {}", "line 3: Train: unknown key; did you mean 'train'"),
        ("train:\n  epoch: 3", "line 4: train.epoch: unknown key; did you mean 'epochs'"),
        ("train: {vvc: {lr: 1}}", "line 3: train.vvc: unknown key; did you mean 'v"),
        ("train:\n  vcc:\n    lr: -1", "line 5: train.vcc.lr: should be greater than 0, not -1"),
        ("train: {lr: true}", "line 3: train.lr: cannot be true"),
        ("variants:\n  a: {}\n  b: {label: a}", "line 5: .*another variant is also 'a'"),
        ("train: 3", "line 3: train: expected keys and values"),
        ("variants:\n  a:\n    model.questoin: full", "line 5: .*did you mean 'question'"),
        ("variants:\n  a: {model.question: all}", "line 4: .*'main' or 'full', not 'all'"),
        ("variants:\n  a: {model.family: sam}", "line 4: .*did you mean 'san'"),
        ("variants:\n  a: {model.sizes.vc: 3}", "line 4: .*did you mean 'vcc'"),
        ("variants:\n  a: {lable: A}", "line 4: .*did you mean 'label'"),
        ("variants:\n  a: {model: {family: san}, train.vcc.lr: 1}", "line 4: train.vcc: unknown"),
        ("variants:\n  ../a: {}", "line 4: .*free text belongs in a label"),
        ("variants:\n  a: {}\n  a: {}", "line 5: 'a' is given twice"),
        ("grid: {model.cluster: [1]}", "line 3: .*did you mean 'model.clusters'"),
        ("grid: {model.clusters: 5}", "line 3: .*expected a list"),
        ("grid: {model.clusters: [5, 0]}", "line 3: model.clusters: should be greater"),
        (
            "train.vcc.lr: 1\nmodel.family: san",
            "line 3: train.vcc.lr: has no effect, because no row",
        ),
        ("train.ap.lr: 1\nmodel.vcc_loss: false", "line 3: train.ap.lr: has no effect"),
        ("features.size: 64\nmodel.family: umae", "line 3: features.size: has no effect"),
        ("train: {lr: 1, san: {lr: 2}}\nmodel.family: san", "train.lr: .*overrides it"),
        ("variants: {a: {model: {family: prior}, train.lr: 1}}", "train.lr: has no effect on a"),
        ("train.vcc.lr: 1\nsearch: {space: {train.lr: [1, 2]}}", "line 4: .*would not reach vcc"),
        (
            "train.san.lr: 1\nmodel.family: san\ngrid: {train.lr: [1, 2]}",
            "line 5: .*set it themselves",
        ),
        ("data.validation: changing-priors", "needs VQA-CP or resplit"),
        ("seeds: [1, 1]", "line 3: seeds: a value is listed twice"),
        ("seeds: 3", "line 3: seeds: expected a list"),
        ("split_seeds: [0, 1]", "line 3: split_seeds: has no effect without data.resplit"),
        ("search:\n  space: {train.lr: {uniform: [0, 1]}}", "line 4: train.lr: should be greater"),
        ("search:\n  space: {train.lr: {log: [1, 2]}}", "line 4: .*unknown key"),
        ("search:\n  space: {train.epochs: {uniform: [1, 5]}}", "line 4: train.epochs: .*integer"),
        ("search:\n  space: {data.scenes: [10, 20]}", "line 4: .*use the grid"),
        ("data.path: here", "line 1: data: 'path' has no effect with format shapes"),
        ("resources: {workers: 2, gpus: 0.5}", "line 3: .*cannot share a GPU"),
        ("resources: {gpus: 4}", "line 3: .*share of a GPU.*raise workers"),
        ("max_hours: 8", "line 3: max_hours: unknown key; did you mean 'resources.max_hours'"),
        ("resources.max_hours: 8h", "resources.max_hours: expected a number, not '8h'$"),
        ("ensembles: {e: {members: [a]}}", "members: expected 2 or more values, not .'a'.$"),
        ("search: {space: {train.epochs: {randint: [3]}}}", r"randint: \[3\] has too few values"),
        ("variants: {a b: {}}", "line 3: variants.a b: use up to 100 letters"),
        ("score.metrics: [blue]", "line 3: score.metrics: should be 'bleu'"),
        ("extends: study.yaml", "line 3: extends: .*in turn extends this file"),
        ("train:\n\tlr: 1", "line 4: not valid YAML: a tab"),
        ("name: !!python/object/apply:os.system [ls]", "line 3: name: should be a valid string"),
        (BOMB, "100,000 values"),
    ],
    ids=lambda value: value[:25],
)
def test_mistakes_are_named_with_their_line(load, addition, message):
    with pytest.raises(InputError, match=message):
        load(BASE + addition)


@pytest.mark.parametrize("option", ["model.question=full", "train.lr=0.1", "train.vcc.epochs=1"])
def test_an_option_that_reaches_no_row_is_refused(load, option):
    with pytest.raises(InputError, match=f"--set {option.partition('=')[0]}: has no effect"):
        load(BASE + "variants: {a: {model: {family: san}, train.lr: 1}}", option)


def test_an_option_may_leave_the_files_settings_unused(load):
    assert load(BASE + "train.vcc.lr: 1", "model={family: san}").rows[0].recipe.family == "san"


def test_a_wrong_override_is_named(load):
    with pytest.raises(InputError, match=r"^--set train\.l: unknown key; did you mean 'lr'"):
        load(BASE, "train.l=1")


@pytest.mark.parametrize(
    "option",
    [
        "model.api_key=SECRET",
        "model.api_key: SECRET",
        "model.url https://example.com/v1?key=SECRET",
        "model={family: api, name: a, url: 'https://example.com/v1?key=SECRET'}",
        "model={family: api, name: a, url: 'https://example.com/v1', key: SECRET}",
        "model={family: api, key_variable: SECRET",
    ],
)
def test_no_error_quotes_a_key_that_was_put_into_an_option(load, option):
    with pytest.raises(InputError, match=r"^--set model") as caught:
        load(BASE, option)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("block", "own_key"), [("resources", "max_hours"), ("search", "trials"), ("track", "wandb")]
)
def test_an_unknown_key_is_offered_only_those_of_its_own_block(load, block, own_key):
    with pytest.raises(InputError, match=f"{block}.zzz: unknown key; .*{own_key}") as caught:
        load(BASE + f"{block}: {{zzz: 1}}")
    assert "extends" not in str(caught.value)
    with pytest.raises(InputError, match=f"{block}.model: unknown key; (?!.*'model')"):
        load(BASE + f"{block}: {{model: 1}}")


def test_null_removes_a_row_with_its_ensembles_and_published_scores(load):
    text = (
        BASE
        + """variants: {a: {}, b: {train.lr: 0.1}, c: {train.lr: 0.2}}
ensembles: {ab: {members: [a, b]}, ac: {members: [a, c]}}
published: {source: us, scores: {shapes: {a: 1, b: 2, ab: 3}}}"""
    )
    for removed, left in (("variants.b", ["a", "c", "ac"]), ("ensembles.ab", [*"abc", "ac"])):
        study = load(text, f"{removed}=null")
        assert [row.variant for row in study.table_rows] == left
        assert set(study.schema.published.scores["shapes"]) == {"a", "b"} & set(left)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("lr: 0.1", "'train.lr'"),
        ("grid: {lr: [0.1]}", "'train.lr'"),
        ("variants: {a: {question: full}}", "'model.question'"),
        ("variants: {a: {model: {question: full}}}", "write model.question"),
        ("variants: {a: {model: {family: 'film.py:Film'}}}", "film:Film"),
    ],
)
def test_a_misplaced_setting_is_shown_its_place(load, text, hint):
    with pytest.raises(InputError, match=hint):
        load(BASE + text)
