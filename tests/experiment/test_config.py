import subprocess
import sys
import zipfile
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import yaml

import sre
from sre.cache.stage import Stage
from sre.cli import main
from sre.config.choices import load_cost
from sre.config.overrides import build_run_name, parse_request
from sre.config.search_path import ConfigSearchPath
from sre.experiment.configure import compose_experiment
from sre.pipeline.definition.experiment import check_overrides
from tests.conftest import PROJECT_ROOT
from tests.experiment.conftest import read_experiment_scores


def compose_config(*arguments):
    [overrides] = parse_request(arguments, False, ConfigSearchPath()).expand_runs()
    return compose_experiment(overrides, ConfigSearchPath())


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("rnak=3", "Did you mean 'rank'"),
        ("ubm.sise=3", "ubm.size"),
        ("recipe=matrouf", "matrouf2007"),
        ("corpus=libri", "librispeech"),
        ("corpus.rooot=x", "corpus.directory"),
        ("compensation=hybird", "'hybrid', 'model' or 'feature'"),
        ("norms=[none,tz]", "'zt'"),
        ("systems=[smv]", "svm"),
        ("system.eigenchannel.rnak=3", "rank"),
        ("system.smv.rank=3", "svm"),
        ("system.svm.nap_rnak=3", "nap_rank"),
        ("features.detector=energy", "percentile"),
        ("features.high_hz=5000", "half the sample_rate"),
        ("engine.queu=slurm", "engine.queue"),
        ("corpus.scale=big", "'full'"),
        ("system.svm.class=3", "package.module:name"),
        ("cost=sre09", "sre08"),
        ("cost=1,1,2", "less than 1"),
        ("rank=-1", "greater than or equal to 0"),
        ("rank=1,2", "Add -m"),
        ("rank", "key=value"),
        ("name=../up", "file name"),
        ("sweep=rnak", "rank"),
        ("breakdown=[sx]", "sex"),
        ("--stage=ubn", "ubm"),
        ("~rnak", "does not exist"),
        ("~features", "cannot delete"),
        ("~band", "band is missing"),
        ("features=glob(*)", "Add -m"),
        ("corpus=${recipe}", "Valid choices: cnceleb, folder"),
        ("defaults=[best]", "in a file"),
        ("--resolve", "--cfg job"),
    ],
)
def test_run_rejects_invalid_override_before_any_stage(runner, setting, remedy):
    assert remedy in runner.run_expecting_error(setting)
    assert not list(runner.exp.glob("store/features/*"))


def test_sweep_validates_all_runs_first(runner):
    assert "'model' or 'feature'" in runner.run_expecting_error("-m", "compensation=hybrid,nope")
    assert not runner.exp.exists()


@pytest.mark.parametrize("path", ["/a b/(c),d=é", "~/x", "/it's/$HOME/[1]", "données"])
def test_paths_need_no_quotes(path):
    settings = compose_config("corpus=folder", f"corpus.root={path}", f"exp={path}").settings
    assert settings.corpus.root == settings.exp == path


@pytest.mark.parametrize("name", ["00446", "1e5", "no", "null"])
def test_name_is_parsed_as_string(name):
    assert compose_config(f"name={name}").settings.name == name


def test_override_takes_precedence_over_recipe_sizes():
    def get_ubm_size(*arguments):
        return compose_config("recipe=kenny2004", *arguments).settings.ubm.size

    assert get_ubm_size("corpus=nist2001") == 2048
    assert get_ubm_size("corpus=librispeech") == 256
    assert get_ubm_size("corpus=librispeech", "ubm.size=100") == 100
    assert get_ubm_size("corpus=librispeech", "ubm=standard") == 256
    assert get_ubm_size("corpus=librispeech", "ubm={size:4}") == 4


def test_system_inherits_and_overrides_type():
    systems = compose_config(
        "rank=7",
        "system.a={type:eigenchannel,compensation:model,features:wideband,ubm:{size:4}}",
        "system.b={type:a,rank:9,features:{cepstra:20}}",
        "systems=[a,b]",
    ).systems
    assert (systems["a"].rank, systems["b"].rank) == (7, 9)
    assert systems["b"].system.compensation == "model"
    front_end = systems["b"].front_end
    ubm = systems["b"].ubm
    assert (front_end.sample_rate, front_end.cepstra, ubm.size) == (16000, 20, 4)


@pytest.mark.parametrize("name", ConfigSearchPath().list_options("features"))
def test_system_front_end_is_independent_of_experiment_features(name, tmp_path):
    def dump_front_end(composed):
        spec = composed.systems["cosine"]
        return (spec.telephone_front_end or spec.front_end).model_dump()

    arguments = "systems=[cosine]", "band=telephone"
    expected = dump_front_end(compose_config(*arguments, f"features={name}"))
    picked = compose_config(*arguments, "features=wideband", f"system.cosine.features={name}")
    assert dump_front_end(picked) == expected
    (tmp_path / "saved.yaml").write_text(yaml.safe_dump(picked.config))
    assert dump_front_end(compose_config(f"recipe={tmp_path}/saved.yaml")) == expected


@pytest.mark.parametrize("recipe", ConfigSearchPath().list_options("recipe"))
@pytest.mark.parametrize("corpus", ["synthetic", "librispeech", "nist0506", "kaldi"])
def test_every_recipe_composes_on_every_kind_of_corpus(recipe, corpus):
    assert compose_config(f"recipe={recipe}", f"corpus={corpus}").systems


def test_build_run_name_omits_runtime_keys():
    request = parse_request(
        ["rank=0,20", "jobs=1", "corpus.root=/a/B c", "exp=x"], True, ConfigSearchPath()
    )
    assert build_run_name(list(request.choices.values())) == "corpus.root-b-c_rank-0-20"


def test_saved_config_repeats_run(runner):
    directory = runner.run("rank=2", "norms=[z]", "features=mfcc", "cost=1,1,0.5")
    runner.build_arguments = lambda: [
        "run",
        f"recipe={directory}/config.yaml",
        f"exp={runner.exp}",
        "name=x",
    ]
    assert runner.run() == directory
    assert runner.get_computed_stages() == set()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rank: 1\nrank: 2", "given twice"),
        ("- a", "key: value"),
        ("", "empty"),
        ("a: [", "line"),
        ("rnak: 1", "rank"),
        ("sizes: 3", "sizes"),
        ("system: 3", "system"),
        ("x: !!python/name:os.getcwd", "constructor"),
        ("based_on: study.yaml", "based on itself"),
        ("defaults: demo", "valid list"),
        ("defaults: [[demo]]", "- group: name"),
        ("defaults: [dmeo]", "Did you mean 'demo'"),
        ("defaults: [override /features: mfc]", "Did you mean 'mfcc'"),
        ("defaults: [override /nothing: x]", "Could not override"),
        ("defaults: [override /hydra/launcher: joblib]", "command line"),
        ("defaults: [/nothing]", "nothing.yaml"),
        ("sizes: {tiny: {gender_dependent: true}}", "dictionary"),
        ("sizes: {smal: {rank: 1}}", "'small'"),
    ],
)
def test_invalid_recipe_error_names_cause(runner, text, cause):
    runner.recipe.write_text(text)
    assert cause in runner.run_expecting_error()


def test_plugin_system_runs_locally_and_on_dask(runner, tmp_path):
    (tmp_path / "mine/system").mkdir(parents=True)
    (tmp_path / "mine/system/dot.yaml").write_text("class: dot.py:Dot\nsign: 1\n")
    (tmp_path / "mine/system/dot.py").write_text(
        "from sre.systems.base import System\n"
        "class Dot(System):\n"
        "    sign: int\n"
        "    def enrol(self, background, speakers):\n"
        "        offsets = speakers.load().pooled.estimate_map_offsets(14)\n"
        "        return offsets.reshape(len(offsets), -1)\n"
        "    def score(self, background, models, tests, trial_mask):\n"
        "        return self.sign * models @ self.enrol(background, tests).T\n"
    )
    settings = f"--config-dir={tmp_path}/mine", "systems=dot", "norms=[zt]"
    scores = read_experiment_scores(runner.run(*settings))
    flipped = read_experiment_scores(
        runner.run(*settings, "system.dot.sign=-1", "engine=dask", "jobs=1")
    )
    assert flipped == pytest.approx({key: -score for key, score in scores.items()})


def test_overrides_propagate_to_systems_of_saved_config(runner):
    saved = f"recipe={runner.run()}/config.yaml"
    spec = compose_config(saved, "rank=6", "compensation=model", "seed=3").systems["eigenchannel"]
    assert (spec.rank, spec.system.compensation, spec.trainers[0].seed) == (6, "model", 3)


@pytest.mark.parametrize("line", ["ubm: {size: 8}", "ubm.size: 8"])
def test_recipe_takes_precedence_over_inherited_sizes(tmp_path, line):
    (tmp_path / "mine.YAML").write_text(f"based_on: kenny2004\n{line}\nubm.max_frames: 1e6")
    settings = compose_config(f"recipe={tmp_path}/mine.YAML").settings
    assert (settings.ubm.size, settings.rank, settings.ubm.max_frames) == (8, 20, 10**6)


@pytest.mark.parametrize("true_text", ["true", "yes", "1"])
def test_gender_dependent_sizes_apply_to_any_true_value(true_text):
    arguments = "recipe=kenny2004", "corpus=librispeech", f"gender_dependent={true_text}"
    assert compose_config(*arguments).settings.speaker_rank == 20


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("sweep/mine.yaml", "over: {rank: 5}", "list"),
        ("sweep/mine.yaml", "over: {rank: []}", "at least 1"),
        ("sweep/mine.yaml", "over: {rank: [1]}\nwiht: {}", "with"),
        ("site.yaml", "LibriSpeech: /x", "Did you mean 'librispeech'"),
    ],
)
def test_invalid_local_file_error_names_cause(runner, tmp_path, file, text, cause):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text("over: {rank: [1]}")
    (tmp_path / file).write_text(text)
    assert cause in runner.run_expecting_error(f"--config-dir={tmp_path}", "sweep=mine")


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """A function that writes a file below the working directory, which is set to tmp_path."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    return write_file


@pytest.mark.parametrize("recipe_path", ["mine.yaml", "local/recipes/mine.yaml"])
@pytest.mark.parametrize(
    "start",
    [
        "defaults: [best, override /features: mfcc]",
        "defaults: [best, _self_, override /features: mfcc]",
        "# @package _global_\ndefaults: [/recipe/best, override /features: mfcc, _self_]",
        "defaults: [/recipe: best, /features: mfcc]",
    ],
)
def test_defaults_list_equals_shorthands(write_file, recipe_path, start):
    write_file("short/mine.yaml", "features.cepstra: 9\nfeatures: mfcc\nbased_on: best\nrank: 5")
    write_file(recipe_path, f"{start}\nfeatures: {{cepstra: 9}}\nrank: 5")
    config = compose_config(f"recipe={'mine' if 'local' in recipe_path else recipe_path}").config
    assert config == compose_config("recipe=short/mine.yaml").config
    assert (config["features"]["cepstra"], config["features"]["lifter"]) == (9, 22)
    assert (config["rank"], config["ubm"]["size"]) == (5, 64)


def test_defaults_list_honours_self_and_sibling_base(write_file):
    write_file("study/base.yaml", "rank: 7")
    write_file("study/mine.yaml", "defaults: [_self_, base]\nrank: 5\nseed: 2")
    settings = compose_config("recipe=study/mine.yaml").settings
    assert (settings.rank, settings.seed) == (7, 2)


def test_group_file_accepts_defaults_list(write_file):
    write_file("local/features/mine.yaml", "defaults: [mfcc]\ncepstra: 9")
    write_file("local/ubm/mine.yaml", "defaults: [sharp, _self_]\nsize: 4")
    write_file("local/corpus/mine.yaml", "defaults: [folder]\nroot: no")
    write_file("local/cost/mine.yaml", "defaults: [sre10]\nmiss: 3")
    write_file("local/engine/mine.yaml", "defaults: [slurm]\nqueue: sge")
    write_file("local/system/mine.yaml", "defaults: [jfa, /features: wideband]\niterations: 2")
    write_file("local/sweep/mine.yaml", "defaults: [rank]\nover: {rank: [3]}")
    groups = "features", "ubm", "corpus", "cost", "engine", "systems", "sweep"
    composed = compose_config("recipe=kenny2004", *(f"{group}=mine" for group in groups))
    settings = composed.settings
    assert (settings.features["cepstra"], settings.features["lifter"]) == (9, 22)
    assert (settings.ubm.size, settings.ubm.variance_floor) == (4, 0.01)
    assert (settings.corpus.root, settings.engine.name, settings.rank) == ("no", "dask", 3)
    assert (
        settings.cost
        == load_cost(ConfigSearchPath(), "mine")
        == load_cost(ConfigSearchPath(), "3,1,0.001")
    )
    assert composed.systems["mine"].front_end.sample_rate == 16000
    assert sre.front_end("mine").cepstra == 9


def test_user_defined_group_is_composed(write_file):
    write_file("local/trial/wide.yaml", "# @package _global_\nfeatures: wideband\nrank: 7\nseed: 1")
    settings = compose_config("recipe=kenny2004", "+trial=wide", "seed=2").settings
    assert (settings.features["cepstra"], settings.rank, settings.seed) == (25, 7, 2)
    write_file("local/trial/low.yaml", "# @package _global_\nrank: 1")
    write_file("mine.yaml", "defaults: [demo, /trial: wide]")
    assert compose_config("recipe=mine.yaml", "trial=low").settings.rank == 1


def test_group_file_replaces_earlier_keys_except_ubm_size(write_file):
    write_file("mine.yaml", "based_on: best\nubm: {based_on: sharp}\nfeatures.cepstra: 9")
    settings = compose_config("recipe=mine.yaml", "corpus.scale=full", "features=lfcc").settings
    assert (settings.ubm.size, settings.ubm.max_frames) == (512, 10**7)
    assert settings.features == compose_config().settings.features


def test_override_applies_to_system_front_end():
    systems = compose_config("recipe=best", "system.cosine_lfcc.features.cepstra=30").systems
    features = systems["cosine_lfcc"].front_end
    assert (features.cepstra, features.scale) == (30, "linear")


def test_tilde_deletes_key(write_file):
    write_file("mine.yaml", "based_on: best\ncorpus: {based_on: folder, trials: list.txt}")
    composed = compose_config("recipe=mine.yaml", "~features.telephone", "~corpus.trials")
    assert "telephone" not in composed.settings.features
    assert composed.load_corpus_function()[1]["trials"] is None
    assert build_run_name([composed.overrides[1:2]]) == "no-features.telephone"
    assert compose_config("recipe=kenny2004", "~sizes").settings.ubm.size == 2048
    assert compose_config("~cohort.size").settings.cohort.size is None


def test_override_takes_precedence_over_nested_sizes(write_file):
    write_file("mine.yaml", "sizes: {tiny: {ubm: {size: 8}}}")
    assert compose_config("recipe=mine.yaml").settings.ubm.size == 8
    assert compose_config("recipe=mine.yaml", "ubm.size=4").settings.ubm.size == 4


def test_override_sets_list_item():
    assert compose_config("norms.0=s").settings.norms == ["s", "z", "t", "zt"]


def test_glob_sweeps_over_a_groups_files(write_file):
    def expand_values(*arguments):
        return [
            run[0].value for run in parse_request(arguments, True, ConfigSearchPath()).expand_runs()
        ]

    write_file("local/ubm/mine.yaml", "based_on: sharp")
    write_file("local/sweep/mine.yaml", "over:\n  ubm: glob(s*)")
    assert expand_values("ubm=glob(*)") == ["mine", "sharp", "standard"]
    assert expand_values("systems=glob(*i*r,exclude=linear)") == ["ivector"]
    assert expand_values("sweep=mine") == ["sharp", "standard"]
    with pytest.raises(sre.InputError, match="matches no file"):
        expand_values("rank=glob(*)")


def test_cfg_prints_config_without_running(write_file, capsys):
    def print_config(*arguments):
        assert main(["run", "--cfg", "job", *arguments]) == 0
        return capsys.readouterr().out

    write_file("printed.yaml", print_config("recipe=best", "rank=7"))
    assert (
        compose_config("recipe=printed.yaml").config
        == compose_config("recipe=best", "rank=7").config
    )
    assert yaml.safe_load(print_config("-p", "system.svm"))["rank"] == "${rank}"
    assert list(yaml.safe_load_all(print_config("-m", "rank=1,2", "--resolve", "-p", "rank"))) == [
        1,
        2,
    ]
    assert not Path("exp").exists()


def test_released_config_composes_unchanged(write_file):
    with zipfile.ZipFile(PROJECT_ROOT / "tests/released/format-1.zip") as archive:
        write_file("config.yaml", text := archive.read("exp/demo/released/config.yaml").decode())
    assert compose_config("recipe=config.yaml").config == yaml.safe_load(text)


def test_run_accepts_python_and_numpy_values(runner):
    directory = runner.run("cost=1,1,0.5", "features.range_db=35", "cohort.top=5", "norms=[as]")
    assert directory == sre.run(
        {"ubm": {"size": np.int64(8)}, "features.range_db": np.int16(35)},
        recipe=runner.recipe,
        corpus={"directory": runner.data_directory},
        cohort={"top": 5},
        cost=np.array([1, 1, 0.5]),
        systems=("eigenchannel",),
        norms=np.array(["as"]),
        **{"rank": np.int32(3), "resamples": 100, "exp": runner.exp, "name": "x"},
    )
    with pytest.raises(sre.InputError, match="rank"):
        sre.run(rank=object())


def test_compose_preserves_hydra_of_caller():
    with hydra.initialize(version_base=None):
        assert sre.front_end("mfcc").cepstra == 12
        assert hydra.compose(overrides=["+a=1"]) == {"a": 1}


def test_eval_reads_its_cost_without_importing_hydra():
    program = "from sre.cli.eval import *; import sys; load_costs(ConfigSearchPath(), ['sre18'])"
    subprocess.run(
        [sys.executable, "-c", f"{program}; assert 'hydra' not in sys.modules"], check=True
    )


def test_saved_config_repeats_run_from_another_directory(runner, write_file, monkeypatch):
    recordings = runner.read_table("recordings")
    write_file("ids.txt", "\n".join(recordings["recording"][recordings["cohort"]]))
    write_file("own.py", "from tests.experiment.conftest import from_tables")
    runner.exp = Path("exp")
    runner.run("name=first")
    arguments = [
        *("corpus.prepare=own.py:from_tables", "corpus.directory=data", "cohort.list=ids.txt"),
        *("systems=[eigenchannel,external]", "norms=[none,z]"),
        "system.external.scores='${exp}/study/first/scores/{set}/eigenchannel.none.txt'",
    ]
    directory = runner.run(*arguments).absolute()
    assert runner.run(*arguments).absolute() == directory
    stored = (directory / "config.yaml").read_text()

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    runner.build_arguments = lambda *overrides: [
        "run",
        f"recipe={directory}/config.yaml",
        "name=x",
        *overrides,
    ]
    assert runner.run(f"exp={directory.parents[1]}") == directory
    assert runner.get_computed_stages() == set()
    again = runner.run()
    assert read_experiment_scores(again) == read_experiment_scores(directory)
    assert (again / "config.yaml").read_text() == stored


def test_saved_config_restores_original_paths_if_directory_is_missing(write_file, monkeypatch):
    write_file("old/voices/a.wav", "")
    monkeypatch.chdir("old")
    first = compose_config(
        "corpus=nist0506", "corpus.fisher=[voices,/b]", "corpus.det3.index=voices/a.wav"
    )
    here = Path.cwd()
    assert first.as_recipe()["corpus"]["fisher"] == [f"{here}/voices", "/b"]
    assert first.as_recipe()["corpus"]["det3"]["index"] == f"{here}/voices/a.wav"
    write_file("config.yaml", yaml.safe_dump(first.as_recipe()))
    monkeypatch.chdir(here.rename(here.with_name("new")))
    assert compose_config("recipe=config.yaml").settings == first.settings


def test_systems_glob_excludes_template_systems():
    runs = parse_request(["systems=glob(*)"], True, ConfigSearchPath()).expand_runs()
    assert (
        len({name for run in runs for name in compose_experiment(run, ConfigSearchPath()).systems})
        == 7
    )


@pytest.mark.parametrize(
    ("recipe", "names"),
    [
        ("matrouf2007", {"gmm_ubm": "gmm_ubm", "eigenchannel": "eigenchannel"}),
        ("best", {"cosine": "cosine", "cosine_lfcc": "cosine_lfcc"}),
        ("neural", {"network": "neural"}),
    ],
)
def test_survey_systems_match_their_recipes(recipe, names):
    reference = compose_config(f"recipe={recipe}", "corpus=librispeech")
    survey = compose_config("recipe=survey", "corpus=librispeech")
    for name, survey_name in names.items():
        first = reference.systems[name]
        second = survey.systems[survey_name]
        assert (first.system, first.trainers) == (second.system, second.trainers)
        assert first.front_end.model_dump() == second.front_end.model_dump()
        assert first.ubm == second.ubm
        assert first.augmentation == second.augmentation or not first.trainers


def prepare_speaker_lists(speakers: int, sessions: int, tested: int):
    """Return a corpus without audio. The first `tested` speakers are also in trials."""
    names = [
        (f"s{speaker}", f"s{speaker}-{n}") for speaker in range(speakers) for n in range(sessions)
    ]
    table = pd.DataFrame(names, columns=["speaker", "recording"])
    table = table.assign(path=table["recording"] + ".wav", ubm=True, subspace=True, cohort=True)
    models = [("dev", f"s{n}", f"s{n}-0") for n in range(tested)]
    trials = [("dev", f"s{n}", f"s{k}-1", k == n) for n in range(tested) for k in (0, 1)]
    return sre.Corpus(
        table,
        pd.DataFrame(models, columns=["set", "model", "recording"]),
        pd.DataFrame(trials, columns=["set", "model", "test", "target"]),
    )


@pytest.mark.parametrize(
    ("counts", "overrides", "size"),
    [
        ((202, 10, 2), [], 2048),
        ((202, 10, 3), [], 256),
        ((400, 4, 2), [], 256),
        ((202, 10, 2), ["training_share=0.1"], 2048),
        ((202, 10, 2), ["corpus.scale=small"], 256),
        ((202, 10, 2), ["corpus.scale=auto"], 2048),
        ((202, 10, 2), ["ubm.size=64"], 64),
    ],
)
def test_scale_auto_depends_on_training_data(counts, overrides, size, tmp_path, capsys):
    corpus = dict(zip(["speakers", "sessions", "tested"], counts, strict=True))
    corpus["prepare"] = f"{__name__}:prepare_speaker_lists"
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"based_on": "kenny2004", "corpus": corpus}))
    assert (
        main(["run", "--cfg", "job", "--resolve", f"recipe={tmp_path}/mine.yaml", *overrides]) == 0
    )
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["ubm"]["size"] == size
    is_full = size != 256
    assert (config["training"], config["rank"]) == (("joint", 40) if is_full else ("decoupled", 70))


def check_command(command):
    search_path = ConfigSearchPath()
    request = parse_request(command.split(), True, search_path)
    runs = request.expand_runs()
    experiments = [compose_experiment(run, search_path) for run in runs]
    check_overrides(runs[0], experiments, request.swept_keys)


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("corpus=folder systems=gmm_ubm corpus.adapt=a", "corpus.adapt"),
        ("corpus=folder systems=gmm_ubm corpus.adapt=a,b", "corpus.adapt"),
        ("corpus={based_on:kaldi,adapt:a} systems=gmm_ubm", "corpus.adapt"),
        ("corpus=folder model=model.sre corpus.adapt=a,b", "corpus.adapt"),
        ("systems=network corpus.detector=none", "corpus.detector"),
        ("systems=gmm_ubm features=mfcc corpus.detector=none,gmm", "corpus.detector"),
        ("systems=gmm_ubm features.warp_frames=100,200", "features.warp_frames"),
        ("systems=cosine system.cosine.features.warp_frames=9", "cosine.features.warp_frames"),
        ("systems=gmm_ubm features.detector=gmm features.range_db=20", "features.range_db"),
    ],
)
def test_check_overrides_rejects_key_of_disabled_step(command, key):
    with pytest.raises(sre.InputError, match=key):
        check_command(command)


@pytest.mark.parametrize(
    "command",
    [
        "corpus=folder systems=network corpus.adapt=a",
        "corpus=folder systems=cosine norms=t cohort.list=ids.txt corpus.adapt=a",
        "systems=gmm_ubm corpus.detector=none,gmm",
        "systems=gmm_ubm features.normalise=mean,warp features.warp_frames=100",
        "systems=gmm_ubm features.telephone.normalise=warp features.warp_frames=100",
    ],
)
def test_check_overrides_accepts_key_of_enabled_step(command):
    check_command(command)


@pytest.mark.parametrize("overrides", [[], ["-m", "rank=1,2"]])
def test_run_calls_prepare_once(runner, monkeypatch, overrides):
    corpora = []

    def record_corpus(*tables, **options):
        corpora.append(sre.Corpus(*tables, **options))
        return corpora[-1]

    monkeypatch.setattr("tests.experiment.conftest.Corpus", record_corpus)
    runner.recipe.write_text(runner.recipe.read_text() + "sizes: {small: {relevance: 9}}\n")
    for command_count in (1, 2):
        runner.run("--stop-stage=0", *overrides)
        assert len(corpora) == command_count


def test_run_record_counts_computed_and_reused_steps(runner):
    directory = runner.run()
    first_counts = runner.record.step_counts
    assert runner.record.directory == directory
    assert first_counts[Stage.UBM] == first_counts[Stage.EVALUATE] == (1, 0)
    runner.run()
    expected = {stage: (0, counts.computed) for stage, counts in first_counts.items()}
    assert runner.record.step_counts == expected
    assert runner.run("--stop-stage=ubm") is None
    assert list(runner.record.step_counts) == [Stage.FEATURES, Stage.UBM]
