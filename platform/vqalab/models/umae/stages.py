"""The stages that UMAE's settings ask for: finetuning, and decoding each task of a route."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from vqalab.data.features import FeatureReader
from vqalab.data.parts import Part
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, MAX_SETTINGS, Decoding, Task
from vqalab.errors import InputError
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.models.family import GpuMemory, Inputs, PredictSetup, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.models.prompting.decoding_facts import merge_decoding_facts
from vqalab.models.prompting.templates import (
    CHAT_PROMPTS,
    LETTER,
    PLAIN_PROMPTS,
    TUNED_PROMPTS,
    PromptName,
    Prompts,
    Templates,
)
from vqalab.models.starting.checks import StartingPoint
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import Design
from vqalab.models.umae.memory import BackboneSizes, MemoryModel, estimate
from vqalab.models.umae.settings import UmaeSettings
from vqalab.models.umae.start_from import starting_weights
from vqalab.store.keys import keyed_fields
from vqalab.store.row_pieces import split_by_rows
from vqalab.store.stage import Batching, Stage
from vqalab.store.work_item import ExecutionOptions

NAME = "umae"
"""This names the training stage, and its entry in a study's `train` block."""
_PROMPT_TOKENS, _LONG_PROMPT_TOKENS = 256, 2048
ROWS_PER_BLOCK = 256
"""No batch of decoding spans two blocks of this many rows, so a stage can be split between any."""
_ROWS_PER_PIECE = ROWS_PER_BLOCK
_TRAINING_ADVICE = (
    "set resources.gradient_checkpointing, or resources.fsdp with more workers; or choose "
    "model.finetune: lora, with model.bits: 4"
)


def backbone_source(model: UmaeSettings, setup: Setup) -> BackboneSource:
    return BackboneSource.of(setup.pretrained(model.backbone), model.image_size, model.processor)


def training_stages(model: UmaeSettings, setup: Setup) -> dict[str, Stage]:
    """Return a stage for each network to finetune, by the network's name."""
    networks = _tasks_by_network(model, setup)
    return {name: _training_stage(model, setup, tasks) for name, tasks in networks.items()}


def _tasks_by_network(model: UmaeSettings, setup: Setup) -> dict[str, tuple[Task, ...]]:
    """Return the tasks of each network to finetune. A separate network is named by its task."""
    if not model.is_tuned:
        return {}
    # This raises an error if some dataset could teach none of the tasks.
    model.learnable_tasks(all(train.has_explanations for train in setup.datasets))
    tasks = model.learnable_tasks(setup.split.train.has_explanations)
    if model.separate_models and EXPLAIN in tasks:
        return {task: (task,) for task in tasks}
    return {NAME: tasks}


def _choice(model: UmaeSettings, setup: Setup) -> str:
    """Return the value of `model.choice`, with `auto` resolved."""
    if model.choice != "auto":
        return model.choice
    follows_instructions = not model.is_tuned and backbone_source(model, setup).is_chat
    return LETTER if follows_instructions else "perplexity"


def _default_prompts(model: UmaeSettings, source: BackboneSource) -> Templates:
    if model.is_tuned:
        return TUNED_PROMPTS
    if source.is_chat:
        return CHAT_PROMPTS
    if source.config["model_type"] == "paligemma":  # It was trained with this prefix.
        return PLAIN_PROMPTS | {ANSWER: "answer en {objects} {question}"}
    return PLAIN_PROMPTS


def _design(model: UmaeSettings, setup: Setup, tasks: Sequence[Task], dataset: int = 0) -> Design:
    """Return the design of a network for these tasks. Its shots are from that trained dataset."""
    source = backbone_source(model, setup)
    if model.system and not source.is_chat:
        raise InputError(f"model.system: {model.backbone} has no chat template")
    if model.bits and source.config["model_type"] in ("ofa", "blip"):
        raise InputError(f"model.bits: {model.backbone} cannot be loaded in 4 bits; leave it out")
    names: list[PromptName] = [*tasks]
    if _choice(model, setup) == LETTER and names != [EXPLAIN]:
        names.append(LETTER)
    train = setup.datasets[dataset] if model.shots and not model.is_tuned else None
    prompts = model.resolve_prompts(names, _default_prompts(model, source), train, setup.seed)
    return Design(
        **dict(prompts),
        backbone=source,
        finetune=model.finetune,
        lora=model.lora if model.finetune == "lora" else None,
        bits=model.bits,
        datasets=len(setup.datasets) if model.is_tuned and model.prompt_tokens else 0,
        separator=model.separator.strip() if JOINT in tasks else None,
        max_prompt_tokens=_max_prompt_tokens(model, source, prompts),
    )


def gpu_memory(
    model: UmaeSettings, setup: Setup, options: ExecutionOptions, workers: int, beams: int
) -> GpuMemory:
    """Estimate a row's memory. On the way, refuse what loading its backbone would refuse."""
    if model.bits and not find_spec("bitsandbytes"):
        raise InputError("model.bits needs bitsandbytes; install vqalab with its extra 4bit")
    design = _design(model, setup, model.learnable_tasks(setup.split.train.has_explanations))
    arguments = {"source": design.backbone, "system": design.system}
    stage = Stage("sizes", "vqalab.models.umae.backbones.sizes:measure", arguments)
    sizes = BackboneSizes.model_validate(setup.images.planner.context.compute(stage).facts)
    memory = MemoryModel.typical(sizes, design, setup.train[NAME].precision)
    return estimate(memory, setup.train[NAME], options, workers, beams)


def _max_prompt_tokens(model: UmaeSettings, source: BackboneSource, prompts: Prompts) -> int:
    is_long = prompts.keeps_lines or prompts.columns
    tokens = model.max_prompt_tokens or (_LONG_PROMPT_TOKENS if is_long else _PROMPT_TOKENS)
    # The backbone puts a token of its own at each end of a prompt.
    most = source.max_text_length - 2 if source.max_text_length else tokens
    if model.max_prompt_tokens and tokens > most:
        raise InputError(f"model.max_prompt_tokens: {model.backbone} reads at most {most:,}")
    return min(tokens, most)


def _training_stage(model: UmaeSettings, setup: Setup, tasks: tuple[Task, ...]) -> Stage:
    design = _design(model, setup, tasks)
    columns = ["image", "question", "answer", *design.stored_columns]
    if list(design.prompts) != [ANSWER]:
        columns += ["explanations", "choices", "correct_choice"]

    def inputs(part: Part) -> Inputs:
        rows = part.select(*columns, *filter(part.has, ("dataset", "copy")))
        return {"rows": rows, **_image_inputs(model, setup, part, "own", with_objects=True)}

    arguments = {
        "design": design,
        "label_smoothing": model.label_smoothing,
        "max_output_tokens": model.max_output_tokens,
    }
    if setup.bundle:
        arguments["start"] = starting_weights(model, design, tasks, StartingPoint(setup.bundle))
    function = "vqalab.models.umae.training:train_umae"
    return setup.training_stage(NAME, function, inputs, arguments, memory_advice=_TRAINING_ADVICE)


def _image_inputs(
    model: UmaeSettings, setup: Setup, part: Part, image: str, with_objects: bool
) -> Inputs:
    """Return what a stage reads of a part's images. `image` is a value of `model.test_image`.

    "objects" lists the objects in each image, "pictures" is each row's image, and "sights" holds
    the features of a frozen vision model. These names are part of stages' keys.
    """
    catalog, precision = setup.images, setup.train[NAME].precision
    inputs: Inputs = {}
    if model.objects and with_objects:
        inputs["objects"] = catalog.objects(part, model.objects, precision)
    if image == "none":
        return inputs
    images = catalog.part_images(part, model.highlights)
    inputs["pictures"] = images.swapped(setup.seed) if image == "random" else images
    if model.finetune != "full":
        source = backbone_source(model, setup)
        # Without the cache it has no shards and the same key, since the results are the same.
        inputs["sights"] = catalog.planner.plan(
            "vision",
            "vqalab.models.umae.vision_features:extract",
            {"source": source, "precision": precision},
            images.by_id if model.cache_vision else {},
            FeatureReader,
            image_bytes=source.values_per_image * (4 if precision == "float32" else 2),
        )
    return inputs


class _Step(NamedTuple):
    """One task of a route, with the network and the setting that decode it."""

    task: Task
    design: Design
    weights: Stage | None
    decoding: Decoding


class RoutePlan:
    """How one part is predicted, by decoding the tasks of a route one after another.

    The stages and the served predictor are made from the same values, so they cannot differ.
    """

    def __init__(
        self, model: UmaeSettings, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> None:
        self._model, self._setup, self._part = model, setup, part
        route = setup.decoding
        can_explain = not model.is_tuned or setup.datasets[setup.dataset].has_explanations
        if JOINT in route and not (can_explain or part.has_explanations):
            route = {ANSWER: route[JOINT]}
        self._steps = [self._step(task, setting, trained) for task, setting in route.items()]
        self._images = _image_inputs(model, setup, part, model.test_image, model.test_objects)
        self._precision = setup.train[NAME].precision
        self._dataset = setup.dataset if self._steps[0].design.datasets else 0
        self._explains_choice = EXPLAIN in route and setup.format in JUDGED_BY_CHOICE
        answers = self._stage(self._steps[0], None)
        self.stages = [answers, *(self._stage(step, answers) for step in self._steps[1:])]
        """There is one for each task. The last one's table has the columns of all of them."""

    def _step(self, task: Task, setting: Decoding, trained: Mapping[str, Stage]) -> _Step:
        name = task if task in trained else NAME
        tasks = _tasks_by_network(self._model, self._setup).get(name, [task])
        design = _design(self._model, self._setup, tasks, self._setup.dataset)
        if setting.strategy == "top-k" and setting.k >= (design.backbone.vocabulary_size or 1e9):
            raise InputError(f"decode.{task}: k={setting.k} keeps every token, and has no effect")
        return _Step(task, design, trained.get(name), setting.for_task(task))

    def _stage(self, step: _Step, answers: Stage | None) -> Stage:
        columns = ["id", "image", "question", *step.design.stored_columns]
        arguments: dict[str, Any] = {"answers": answers, **step._asdict()}
        if step.task == EXPLAIN and self._model.explain == "gold":
            columns += ["answer", "choices", "correct_choice"]
        elif step.task == EXPLAIN:
            arguments["explains_choice"] = self._explains_choice
        elif self._model.choice != "word-vectors":
            columns.append("choices")
        elif step.design.shows_choices:
            arguments["chooses"] = False
        inputs = {"rows": self._part.select(*columns), **self._images}
        stage = Stage(
            step.task,
            "vqalab.models.umae.inference:decode_part",
            arguments | {"precision": self._precision, "dataset": self._dataset, "inputs": inputs},
            version=2 if step.design.lora and self._precision != "float32" else 1,
            seed=self._setup.seed if step.decoding.is_random else None,
            kind="network",
            shared=True,  # The cells of a grid or a search are then decoded together too.
            batching=Batching("decoding", MAX_SETTINGS),
            memory_advice="lower resources.decode_batch",
        )
        return split_by_rows(
            stage,
            self._part.size,
            block=ROWS_PER_BLOCK,
            least=_ROWS_PER_PIECE,
            merge_facts=merge_decoding_facts,
        )

    def predictor_spec(self) -> PredictorSpec:
        """Return the arguments of a `UmaePredictor` that answers as the stages do."""
        model, objects = self._model, self._images.get("objects")
        detects = model.objects and not model.objects.file
        arguments = {
            "steps": list(map(_served_step, self._steps, self.stages)),
            "precision": self._precision,
            "dataset": self._dataset,
            "sees": model.test_image == "own",
            "reads_objects": objects is not None,
            "detector": objects.settings if objects and detects else None,
            "chooses": model.choice != "word-vectors",
            "explains_choice": self._explains_choice,
        }
        return PredictorSpec("umae", arguments)


def _served_step(step: _Step, stage: Stage) -> dict[str, Any]:
    design = keyed_fields(step.design)
    source = design.pop("backbone")
    return {
        "task": step.task,
        "design": design,
        "backbone": {name: getattr(source, name) for name in ("model", "image_size", "processor")},
        "weights": step.weights,
        "decoding": step.decoding.given,
        "seed": stage.derived_seed,
    }
