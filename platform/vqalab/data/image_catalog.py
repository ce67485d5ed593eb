"""What a model family can ask for about the images of a cell's datasets."""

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
    """Plans the features, images and objects that stages read.

    `features`, `part_images` and `objects` work out each result once, however many cells ask.
    """

    def __init__(self, image_sets: Sequence[ImageSet], planner: ShardPlanner) -> None:
        self._image_sets, self.planner, self._context = image_sets, planner, planner.context
        self.features = cache(self._plan_features)
        self.part_images = cache(self._plan_part_images)
        self.objects = cache(self._plan_objects)

    @cached_property
    def files(self) -> dict[str, File]:
        """The file of every image of the datasets, by its digest."""
        return {digest: f for images in self._image_sets for digest, f in images.files.items()}

    def _plan_features(self, settings: FeatureSettings) -> Shards:
        """Plan the features of all images: a backbone's, or regions from the user's files."""
        if settings.regions is None:
            return plan_features(self.planner, settings, self.files)
        path, snapshot = settings.regions, self._context.snapshot

        def hash_region_files() -> list[list[str]]:
            paths = sorted(path.rglob("*.tsv*")) if path.is_dir() else [path]
            if not paths:
                raise InputError(f"features.regions: {path} has no .tsv file")
            return [[str(file), snapshot.file(file).digest] for file in paths]

        recorded = snapshot.resolve([path], "regions", hash_region_files)
        files = [HashedFile(File(name), digest) for name, digest in recorded]
        arguments = {"files": files, "images": self._image_names(sorted(self.files))}
        stage = Stage("regions", import_regions, arguments, shared=True)
        # An image's name, not its bytes, decides which record it gets, so the names count too.
        return Shards(stage.key, [stage], FeatureReader, settings={"files": files})

    def _plan_part_images(self, part: Part, highlights: bool) -> PartImages:
        return PartImages.of(part, self.files, self._context, highlights=highlights)

    def _plan_objects(self, part: Part, settings: ObjectSettings, precision: str) -> Shards:
        """Plan the objects in a part's images: a detector's, or those in the user's file."""
        context, images = self._context, self.part_images(part, False).by_id
        if settings.file is None:
            arguments = {
                "model": context.snapshot.model(settings.detector),
                "threshold": settings.threshold,
                "size": settings.size,
                "precision": precision,
            }
            function = "vqalab.data.detector:detect"
            return self.planner.plan("objects", function, arguments, images, ObjectReader)
        file, names = context.snapshot.file(settings.file), self._image_names(images)
        stage = Stage("import-objects", import_objects, {"file": file, "images": names})
        # The key is this part's own objects, so that editing a test image's retrains nothing.
        key = context.compute(stage).facts["content"]
        return Shards(key, [stage], ObjectReader, settings={"file": file})

    def _image_names(self, digests: Iterable[str]) -> ImageNames:
        """Return the names by which a user's file may refer to the images with these digests."""
        names, images_by_spelling = defaultdict(list), defaultdict(set)
        for image_set in self._image_sets:
            for name, digest in image_set.digests.items():
                names[digest].append(name)
                for spelling in spellings(name):
                    images_by_spelling[spelling].add(coco_id(self.files[digest].name) or digest)
        ambiguous = sorted(name for name, ids in images_by_spelling.items() if len(ids) > 1)
        return ImageNames({digest: names[digest] for digest in digests}, ambiguous)
