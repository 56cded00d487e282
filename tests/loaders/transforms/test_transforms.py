"""Our transforms beside albumentations'. Pixel differences are in levels of 255."""

import io
import random

import numpy as np
import pytest
from PIL import Image

from shardmill import LoaderError, UsageError
from shardmill.loaders import AlbumentationsTransform, Loader, TokenizerMap, create_transforms
from tests.support.datasets import plain
from tests.support.sources import picture

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGE = np.asarray(Image.open(io.BytesIO(picture(4, (200, 150), format="PNG"))))


def theirs(recipe, is_training, size):
    import albumentations as a

    steps = {
        ("default", False): [a.Resize(size, size)],
        ("default", True): [
            a.Resize(size, size),
            a.HorizontalFlip(p=0.5),
            a.VerticalFlip(p=0.5),
            a.Rotate(limit=30, p=0.5),
            a.ColorJitter(0.2, 0.2, 0.2, 0.05, p=0.5),
            a.RandomResizedCrop((size, size), (0.8, 1.0), (0.75, 1.33), p=0.5),
        ],
        ("imagenet", False): [a.SmallestMaxSize(round(size * 256 / 224)), a.CenterCrop(size, size)],
        ("imagenet", True): [a.RandomResizedCrop((size, size)), a.HorizontalFlip(p=0.5)],
    }
    pipeline = a.Compose([*steps[recipe, is_training], a.Normalize()])
    pipeline.set_random_state(np.random.default_rng(0), random.Random(0))
    return pipeline


def levels(normalised):
    return (normalised * STD + MEAN) * 255


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["default", "imagenet"])
@pytest.mark.parametrize("shape", [(375, 500), (333, 120), (224, 224)])
def test_evaluation_is_albumentations_to_a_hundredth_of_a_level(recipe, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    ours = create_transforms(224, is_training=False, recipe=recipe)(image=image)["image"]
    assert (ours.dtype, ours.shape) == (np.float32, (224, 224, 3))
    expected = theirs(recipe, False, 224)(image=image)["image"]
    np.testing.assert_allclose(levels(ours), levels(expected), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "size", "draws"),
    [("default", 48, 4000), ("imagenet", 16, 30_000)],  # Small crops vary more, so take more.
)
def test_training_has_albumentations_distribution(recipe, size, draws):
    pipeline, ours, rng = (
        theirs(recipe, True, size),
        create_transforms(size, recipe=recipe),
        np.random.default_rng(0),
    )
    expected = levels(np.stack([pipeline(image=IMAGE)["image"] for _ in range(draws)]))
    found = levels(np.stack([ours.random_map(IMAGE, rng) for _ in range(draws)]))

    # At each pixel: the mean and the spread over the draws, within 2 levels on average.
    for statistic in (np.mean, np.std):
        assert np.abs(statistic(found, axis=0) - statistic(expected, axis=0)).mean() < 2

    # For each draw: brightness, contrast, colourfulness and hue, within 3 levels at each decile.
    def traits(images):
        red, green, blue = images.mean(axis=(1, 2)).T
        colourfulness = np.ptp(images, axis=3).mean(axis=(1, 2))
        columns = [images.mean(axis=(1, 2, 3)), images.std(axis=(1, 2, 3)), colourfulness]
        return np.quantile([*columns, red - green, green - blue], np.arange(1, 10) / 10, axis=1)

    np.testing.assert_allclose(traits(found), traits(expected), atol=3)


def test_channels_first_is_the_same_picture():
    last, first = (
        create_transforms(32, channels_first=planes).random_map(IMAGE, np.random.default_rng(3))
        for planes in (False, True)
    )
    assert first.flags.c_contiguous
    np.testing.assert_array_equal(first, last.transpose(2, 0, 1))


@pytest.mark.parametrize("recipe", ["default", "imagenet"])
@pytest.mark.parametrize("is_training", [True, False])
def test_the_resized_image_can_stand_in_for_the_original(recipe, is_training):
    transforms = create_transforms(32, is_training=is_training, recipe=recipe)
    results = [
        transforms.random_map(i, np.random.default_rng(1))
        for i in (IMAGE, transforms.resize(IMAGE))
    ]
    np.testing.assert_array_equal(*results)
    for shape in ((1, 1, 3), (1, 300, 3), (300, 2, 3)):
        assert transforms(image=np.zeros(shape, np.uint8))["image"].shape == (32, 32, 3)


def test_it_works_alone_and_inside_albumentations_transform_on_tuples_and_dicts():
    ours = create_transforms(16)
    [(alone, labels)] = Loader([(IMAGE, 7)] * 4, 4, operations=[ours])
    [inside] = Loader(
        [{"image": IMAGE, "id": 7}] * 4, 4, operations=[AlbumentationsTransform(ours)]
    )
    assert plain(inside) == {"image": plain(alone), "id": plain(labels)}
    assert len({image.tobytes() for image in alone}) > 1


def test_a_path_in_place_of_pixels_says_what_is_missing():
    with pytest.raises(LoaderError, match="OpenCVLoadImageMap"):
        list(Loader([("a.jpg", 0)], operations=[create_transforms(16)]))


@pytest.mark.slow
def test_real_albumentations_is_reproducible_on_any_workers_and_differs_by_epoch():
    operations = [AlbumentationsTransform(theirs("default", True, 16))]
    loaders = [
        Loader([(IMAGE, 0)] * 24, 2, operations=operations, **workers)
        for workers in ({"workers": 0}, {"workers": 4}, {"processes": 2})
    ]
    first, second = ([plain(list(loader)) for loader in loaders] for _ in range(2))
    assert first[0] == first[1] == first[2] != second[0] == second[1] == second[2]


@pytest.mark.slow
def test_the_steps_of_an_albumentations_pipeline_draw_independently():
    import albumentations as a

    flips = AlbumentationsTransform(a.Compose([a.HorizontalFlip(p=0.5), a.VerticalFlip(p=0.5)]))
    corners = np.arange(4, dtype=np.uint8).reshape(2, 2, 1)
    [batch] = Loader([corners] * 1000, 1000, operations=[flips])
    np.testing.assert_allclose(np.bincount(batch[:, 0, 0, 0], minlength=4), 250, atol=50)


@pytest.mark.parametrize(
    "tokenizer",
    [
        lambda texts, context_length=77: np.full((len(texts), context_length), len(texts[0])),
        lambda texts: [[len(text)] * 3 for text in texts],
    ],
)
def test_an_open_clip_style_tokenizer_gives_its_row(tokenizer):
    assert plain(TokenizerMap(tokenizer, 3).map(("image", "four"))) == ["image", [4, 4, 4]]


@pytest.mark.slow
def test_a_hugging_face_tokenizer_pads_and_truncates_on_threads():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"<pad>": 0, "a": 1, "cat": 2, "?": 3}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokens = TokenizerMap(PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>"), 3)
    batches = list(
        Loader([(0, "a cat"), (0, "a dog a cat")] * 50, 2, operations=[tokens], workers=4)
    )
    assert [plain(ids) for _, ids in batches] == [[[1, 2, 0], [1, 3, 1]]] * 50


@pytest.mark.parametrize("recipe", ["default", "imagenet", "torchvision"])
@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("channels_first", [False, True])
def test_smaller_dtypes_hold_the_same_pixels(recipe, is_training, channels_first):
    def batch(dtype):
        options = {"is_training": is_training, "recipe": recipe, "channels_first": channels_first}
        [images] = Loader(
            [IMAGE] * 8, 8, operations=[create_transforms(32, dtype=dtype, **options)]
        )
        assert images.dtype == dtype
        return images.transpose(0, 2, 3, 1) if channels_first else images

    floats = batch("float32")
    np.testing.assert_array_equal(batch("float16"), floats.astype(np.float16))
    np.testing.assert_allclose(batch("uint8"), levels(floats), atol=0.75)  # OpenCV rounds.


def test_torchvisions_training_recipe_takes_the_same_crops_as_imagenets():
    def batch(recipe):
        steps = create_transforms(32, recipe=recipe, dtype="uint8")
        return next(iter(Loader([IMAGE] * 8, 8, operations=[steps]))).astype(int)

    assert 0 < np.abs(batch("torchvision") - batch("imagenet")).mean() < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, 'Give "float32", "float16" or "uint8"'),
        ({"resize_size": 256}, 'need recipe="torchvision"'),
        ({"interpolation": "bicubic"}, 'need recipe="torchvision"'),
        ({"recipe": "torchvision", "resize_size": 200}, "at least target_size, 224"),
        ({"recipe": "torchvision", "interpolation": "cubic"}, 'Give "bilinear" or "bicubic"'),
    ],
)
def test_wrong_choices_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        create_transforms(224, **options)
