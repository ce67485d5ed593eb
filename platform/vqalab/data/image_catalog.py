"""What a family can ask for about the images of a cell's datasets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from vqalab.data.features import FeatureReader, plan_features
from vqalab.data.image_refs import PartImages
from vqalab.data.images import ImageSet
from vqalab.data.locators import coco_id
from vqalab.data.objects import ImageNames, ObjectReader, ObjectSettings, import_objects, spellings
from vqalab.data.parts import Part
from vqalab.data.regions import import_regions
from vqalab.data.settings import FeatureSettings
from vqalab.data.shards import ShardPlanner, Shards
from vqalab.errors import InputError
from vqalab.store.files import File, HashedFile
from vqalab.store.stage import Stage


class ImageCatalog:
    """Each answer is worked out once, however many cells ask."""

    def __init__(self, images: Sequence[ImageSet], planner: ShardPlanner) -> None:
        self._images, self.planner = images, planner
        self.features = cache(self._features)
        self.pictures = cache(self._pictures)
        self.objects = cache(self._objects)

    @cached_property
    def files(self) -> dict[str, File]:
        return {digest: file for own in self._images for digest, file in own.files.items()}

    def _features(self, settings: FeatureSettings) -> Shards:
        if settings.regions is None:
            return plan_features(self.planner, settings, self.files)
        path, snapshot = settings.regions, self.planner.context.snapshot

        def read() -> list[list[str]]:
            paths = sorted(path.rglob("*.tsv*")) if path.is_dir() else [path]
            if not paths:
                raise InputError(f"features.regions: {path} has no .tsv file")
            return [[str(own), snapshot.file(own).digest] for own in paths]

        listed = snapshot.resolve([path], "regions", read)
        files = [HashedFile(File(name), digest) for name, digest in listed]
        arguments = {"files": files, "images": self._names(sorted(self.files))}
        stage = Stage("regions", import_regions, arguments, shared=True)
        # An image's name, not its bytes, decides which record it gets, so the names count too.
        return Shards(stage.key, [stage], FeatureReader)

    def _names(self, digests: Iterable[str]) -> ImageNames:
        names, fitting = defaultdict(list), defaultdict(set)
        for name, digest in (pair for own in self._images for pair in own.digests.items()):
            names[digest].append(name)
            for spelling in spellings(name):
                fitting[spelling].add(coco_id(self.files[digest].name) or digest)
        ambiguous = sorted(spelling for spelling, own in fitting.items() if len(own) > 1)
        return ImageNames({digest: names[digest] for digest in digests}, ambiguous)

    def _pictures(self, part: Part, highlights: bool) -> PartImages:
        return PartImages.of(part, self.files, self.planner.context, highlights=highlights)

    def _objects(self, part: Part, settings: ObjectSettings, precision: str) -> Shards:
        context, photos = self.planner.context, self.pictures(part, False).by_id
        if settings.file is None:
            arguments = {
                "model": context.snapshot.model(settings.detector),
                "threshold": settings.threshold,
                "size": settings.size,
                "precision": precision,
            }
            function = "vqalab.data.detector:detect"
            return self.planner.plan("objects", function, arguments, photos, ObjectReader)
        stage = Stage(
            "import-objects",
            import_objects,
            {
                "file": context.snapshot.file(settings.file),
                "images": self._names(photos),
            },
        )
        # Keyed by this part's own objects, so that editing a test image's retrains nothing.
        return Shards(context.compute(stage).facts["content"], [stage], ObjectReader)
