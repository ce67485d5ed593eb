"""Clustering the answers by their word vectors."""

from itertools import compress
from typing import Any

import numpy as np
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import pairwise_distances_argmin

from vqalab.data.answer_vocabulary import other_answers
from vqalab.data.text import words
from vqalab.errors import PermanentError
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun

_PAPER_CLUSTERS = 50
_ANSWERS_PER_CLUSTER = 5


def cluster_answers(
    run: StageRun,
    answers: Artefact,
    concepts: Artefact,
    vectors: Artefact,
    count: int | None,
    method: str,
) -> dict[str, Any]:
    """Save the cluster of each answer other than yes and no, and that of each concept.

    It also saves the pools from which the VCC's negatives come. All objects form one pool, and an
    attribute's pool is its cluster.
    """
    vector_of = dict(zip(concepts.json("words"), vectors.array("vectors"), strict=True))
    others = other_answers(answers)
    points = np.stack([_mean_vector(answer, vector_of) for answer in others])
    if not points.any():
        raise PermanentError("model.word_vectors has a vector for none of train's answers")

    distinct = len(np.unique(points, axis=0))
    wanted = count or min(_PAPER_CLUSTERS, max(2, round(len(others) / _ANSWERS_PER_CLUSTER)))
    used = min(wanted, distinct)
    of_answer = _cluster(points, used, method, run.seed)
    centres = np.stack([points[of_answer == cluster].mean(0) for cluster in range(used)])
    concept_points = np.stack([vector_of[concept] for concept in concepts.json("concepts")])
    of_concept = pairwise_distances_argmin(concept_points, centres)

    run.output.save_array("of-answer", of_answer.astype(np.int64))
    run.output.save_array("of-concept", of_concept)
    run.output.save_array("pool-of-concept", np.where(concepts.json("is-object"), used, of_concept))
    by_cluster = [list(compress(others, of_answer == cluster)) for cluster in range(used)]
    run.output.save_json("members", by_cluster)

    notes = []
    if count and used < count:
        note = f"{count} were asked for, but train has only {used} distinct answers to cluster"
        notes.append(note)
    if unknown := int((~points.any(1)).sum()):
        notes.append(f"{unknown} of {len(others)} answers have no word vector")
    return {"clusters": used, "notes": notes}


def _mean_vector(answer: str, vector_of: dict[str, np.ndarray]) -> np.ndarray:
    known = [vector_of[word] for word in words(answer) if vector_of[word].any()]
    return np.mean(known, axis=0) if known else np.zeros_like(next(iter(vector_of.values())))


def _cluster(points: np.ndarray, count: int, method: str, seed: int) -> np.ndarray:
    if count == 1:
        return np.zeros(len(points), np.int64)
    if method == "kmeans":
        return KMeans(count, n_init=10, random_state=seed).fit_predict(points)
    return AgglomerativeClustering(count).fit_predict(points)
