"""The options that are drawn, their values, and those that do not go together.

To add a keyword of `Pipeline`, give it a line in KEYWORDS. If it is only for some tasks, give it
one in TASKS_OF too. It then meets every other option and every law.
"""

import random

from .cover import GIVEN, Not, Space

CLASSES = ["classify", "segment"]
OBJECTS = ["detect", "instances", "rotated"]
POINTS = ["keypoints", "pose"]
MAPS = ["segment", "restore", "matte", "depth", "flow"]
TASKS = ["classify", "score", *MAPS, *OBJECTS, *POINTS]

FLIPS = ["hflip", "flip", "vflip", "d4"]
CROPS = ["five_crop", "ten_crop", "wide_crop"]
MIXED = "hflip+multiscale:0.8,1"
SCENES = ["geotiff", "geotiff16"]
LIVE = ["layer", "function"]

# Of `Pipeline`. True stands for a path or a number that `Setup` fits to the case.
KEYWORDS = {
    "task": TASKS,
    "config": [None, True],
    "no_config": [None, True],
    "mean": [0.5, (0.45, 0.4, 0.6)],
    "std": [0.5, (0.2, 0.3, 0.25)],
    "resize": [None, (26, 36)],
    "resize_short": [None, 26],
    "crop": [None, (20, 22)],
    "bgr": [None, True],
    "bands": [None, (3, 1, 2)],
    "max_value": [None, True],
    "after": [None, True],
    "tile": [None, (32, 32)],
    "overlap": [None, 4],
    "class_names": [None, True],
    "merge": [None, "gmean", "max", "min", "sum", "tsharpen", "vote", "nms"],
    "activation": [None, "softmax", "sigmoid"],
    "early_exit": [None, True],
    "pad_to_multiple": [None, 8],
    "multi_label": [None, True],
    "threshold": [None, 0.4],
    "flip_pairs": [None, ((1, 2),)],
    "scaled": [None, True],
    "channels_last": [None, True],
    "iou_threshold": [None, 0.3],
    "score_floor": [None, 0.4],
    "value_range": [None, (0, 2)],
    "output_index": [None, 0, 1],
    "uncertainty": [None, True],
    "top_k": [None, 3],
    "min_score": [None, 0.3],
    "save_scores": [None, True],
    "rle": [None, True],
    "any_size": [None, True],
    "backend": [None, "jit", "auto", "inference"],
    "device": [None, "cpu"],
    "threads": [None, 1],
    "precision": [None, "fp32"],  # Half precision changes results by more than rounding.
    "root": [None, True],
    "max_pixels": [None, 10_000],
    "batch_size": [None, 1, 2],
}

# Of `Pipeline.save`.
SAVE_KEYWORDS = {
    "format": [None, "jsonl"],
    "coco": [None, True],
    "overlay": [None, True],
    "overwrite": [None, True],
    "on_error": [None, True],  # One of the inputs is then broken.
}

# What a case is made of, apart from keywords.
CIRCUMSTANCES = {
    "law": [
        "copies", "spelling", "storage", "doors", "windows", "resuming", "devices",
        "export", "resuming_each_option",
    ],
    "alias": [*FLIPS, "none", "multiscale", *CROPS, "candidate", MIXED],
    # A bare file holds only the views and their merging. The other options are given beside it.
    "policy": [None, "file", "bare file"],
    "toolkit": [
        None, "paddleseg", "matting", "paddleclas", "paddledetection", "paddleocr", "paddlex",
    ],
    "own_sizing": [None, True],  # The config sizes the image in a way that no flag can.
    "model": ["path", "loaded", *LIVE],
    "ending": [None, "softmax", "sigmoid", "argmax"],
    "ensemble": [None, "one config", "two configs"],
    "image": ["png", "jpeg", "png16", "grey", "rgba", "tiff", *SCENES],
    "size": [(25, 37), (24, 48), (45, 27)],
    "names": [None, "same stem", "file as folder"],
}  # fmt: skip

# The tasks that an option is for. patta refuses it for the others.
TASKS_OF = {
    "crop": ["classify", "score"],
    "tile": [*MAPS, *OBJECTS],
    "activation": [*CLASSES, "score", "pose"],
    "early_exit": ["classify"],
    "multi_label": CLASSES,
    "threshold": CLASSES,
    "scaled": ["keypoints"],
    "channels_last": [*MAPS, "pose"],
    "iou_threshold": OBJECTS,
    "score_floor": OBJECTS,
    "value_range": ["restore", "matte"],
    "uncertainty": [*CLASSES, "score", "keypoints"],
    "top_k": ["classify"],
    "min_score": OBJECTS,
    "save_scores": [*CLASSES, "score"],
    "rle": ["segment", "instances"],
    "coco": [*OBJECTS, *POINTS],
}

TASKS_OF_TOOLKIT = {
    "paddleseg": ["segment"],
    "matting": ["matte"],
    "paddleclas": ["classify", "score"],
    "paddledetection": [*OBJECTS, "pose"],
    "paddleocr": ["segment"],
    "paddlex": ["classify", "segment", "detect"],
}


def never(reason, **values):
    """A rule that no case has all these values. A list stands for any of its values."""
    return reason, values


RUNTIME = ["backend", "device", "threads", "precision"]
POSITIVE = ["gmean", "tsharpen"]
MIRRORS = [*FLIPS, "ten_crop", "wide_crop", "candidate", MIXED]

# What patta refuses. The test checks that it does, so no line here can hide a case that runs.
REFUSED = [
    *(never(f"{x} is for other tasks", **{x: GIVEN}, task=Not(*TASKS_OF[x])) for x in TASKS_OF),
    never("one config or none", config=True, no_config=True),
    never("one resize", resize=GIVEN, resize_short=GIVEN, toolkit=None),
    never("overlap is that of tiles", overlap=GIVEN, tile=None),
    never("a scene of 16 bits has no known range", image="geotiff16", max_value=None),
    never("the plain operators have no settings", backend="jit", device=GIVEN),
    never("the plain operators have no settings", backend="jit", threads=GIVEN),
    never("a crop may cut a point off", task="keypoints", alias=CROPS),
    never("nms is for objects", merge="nms", task=Not(*OBJECTS)),
    never("objects are fused", merge=Not(None, "nms"), task=OBJECTS),
    never("vectors are added", merge=Not(None, "sum"), task="flow"),
    never("only classes vote", merge="vote", task=Not(*CLASSES, "score")),
    never("early exit is for a mean", early_exit=True, merge=GIVEN),
    never("mirrored points have sides", task=POINTS, alias=MIRRORS, flip_pairs=None),
    never("independent classes are all listed", top_k=GIVEN, multi_label=True),
    never("independent classes are all listed", top_k=GIVEN, activation="sigmoid"),
    never(
        "a threshold is for independent classes",
        threshold=GIVEN, multi_label=None, activation=Not("sigmoid"), ending=Not("sigmoid"),
    ),
    never(
        "independent classes need probabilities", multi_label=True, activation=None, ending=None
    ),
    never("the output's range is unknown", task="restore", mean=Not(0.5), value_range=None),
    never("the output's range is unknown", task="restore", std=Not(0.5), value_range=None),
]  # fmt: skip

# What describes no real use, whether or not patta would notice.
SENSELESS = [
    *(never("not its task", toolkit=x, task=Not(*tasks)) for x, tasks in TASKS_OF_TOOLKIT.items()),
    *(never("only a saved model is loaded", **{x: GIVEN}, model=LIVE) for x in RUNTIME),
    never("the default back end would run trials", backend=None, model=Not(*LIVE)),
    never("only a saved model has a size", any_size=True, model=LIVE),
    never("there is no config", toolkit=None, config=True),
    never("there is no config", toolkit=None, no_config=True),
    never("there is no config", toolkit=None, own_sizing=True),
    never("there is no config", toolkit=None, ensemble="two configs"),
    never("a live model has no folder", model=LIVE, toolkit=GIVEN, config=None),
    never("the members share a config", ensemble="two configs", config=True),
    never("the config is not read", no_config=True, ensemble="two configs"),
    never("the config is not read", no_config=True, own_sizing=True),
    never("one resize", resize=GIVEN, resize_short=GIVEN),
    never("one resize", own_sizing=True, resize=GIVEN),
    never("one resize", own_sizing=True, resize_short=GIVEN),
    never("there are no classes", class_names=True, task=Not(*CLASSES, "score", *OBJECTS)),
    never("there are no classes", ending=GIVEN, task=Not(*CLASSES, "score")),
    never("there are no sides", flip_pairs=GIVEN, task=Not(*CLASSES, "score", *OBJECTS, *POINTS)),
    never("a detector has one output", output_index=1, task=OBJECTS),
    never("a detector has one output", output_index=GIVEN, task="instances"),
    never("PaddleSeg's models end in an argmax", ending="argmax", task=Not("segment")),
    never("a live argmax leaves no scores", ending="argmax", model=LIVE),
    never("class ids have no channels", ending="argmax", channels_last=True),
    never("an argmax picks one class", ending=["argmax", "softmax"], multi_label=True),
    never("an argmax picks one class", ending=["argmax", "softmax"], activation="sigmoid"),
    never("a softmax picks one class", activation="softmax", multi_label=True),
    never(
        "these modes need positive scores",
        merge=POSITIVE, task=[*CLASSES, "score"], activation=None, ending=[None, "argmax"],
    ),
    never("a sigmoid picks no class", ending="sigmoid", activation="softmax"),
    never("a sigmoid picks no class", ending="sigmoid", top_k=GIVEN),
    never("a function hides its sigmoid", ending="sigmoid", activation="sigmoid", model="function"),
    never(
        "a live model hides its sigmoid",
        ending="sigmoid", model=LIVE, threshold=GIVEN, multi_label=None, activation=None,
    ),
    never("a sum of pictures is too bright to write", merge="sum", task=["restore", "matte"]),
    never("a grey image has one band", image="grey", bands=GIVEN),
    never("a wide crop leaves out a map's edge", alias="wide_crop", task=[*MAPS, "pose"]),
    never("a text detector gives one map", toolkit="paddleocr", ending=Not("sigmoid")),
    never("a text detector gives one map", toolkit="paddleocr", flip_pairs=GIVEN),
]  # fmt: skip

# Where a law has nothing to compare.
NO_SECOND_WAY = [
    never("two copies sum to twice as much", law="copies", merge="sum"),
    never("there is no config", law="spelling", toolkit=None),
    never("no keyword spells that step", law="spelling", own_sizing=True),
    never("keywords hold for all members", law="spelling", ensemble="two configs"),
    never("no keyword shifts heatmaps as their config does", law="spelling", task="pose"),
    never("a live model is never resumed", law="resuming_each_option", model=LIVE),
    never("objects are fused outside a graph", law="export", task=OBJECTS),
    never("tiles are cut outside a graph", law="export", tile=GIVEN),
    never("a graph keeps the size that it was saved for", law="export", any_size=True),
    never("a graph runs all its views", law="export", early_exit=True),
    never("a function is not saved", law="export", model="function"),
    never("a graph has one input", law="export", ensemble="two configs"),
]

VALUES = {**CIRCUMSTANCES, **KEYWORDS, **SAVE_KEYWORDS}
RULES = [*REFUSED, *SENSELESS, *NO_SECOND_WAY]

# Each of these takes as long as several cases, so it is met without being paired with all others.
# The settings of a back end are among them, since they need one that runs a trial.
SETTINGS = [("device", "cpu"), ("threads", 1)]
SLOW = [
    ("backend", "auto"), ("backend", "inference"), *SETTINGS,
    ("law", "export"), ("law", "resuming_each_option"),
]  # fmt: skip
# These differ little from another value of their option, so only the long run pairs them.
ALIKE = [
    *(("alias", x) for x in ("flip", "vflip", "none", "five_crop", "candidate", MIXED)),
    *(("merge", x) for x in ("min", "tsharpen")),
    ("image", "tiff"),
    ("batch_size", 1),
]
QUICK, LONG = Space(VALUES, RULES, [*SLOW, *ALIKE]), Space(VALUES, RULES, SLOW)


def goal(**choices):
    """For `Space.cover`, which makes a case with these choices and draws the rest."""
    return list(choices.items())


def quick_cases():
    """Every pair, and what else must be met because three features share one mechanism."""
    cropped = {"crop": VALUES["crop"][1], "toolkit": "paddleclas", "no_config": None}
    padded = {"law": "windows", "tile": None, "own_sizing": None, "pad_to_multiple": 8}
    goals = [
        *(
            goal(law=law, alias=alias, policy=None, **cropped)
            for law in ("copies", "spelling", "storage")
            for alias in ("ten_crop", "multiscale")
        ),
        goal(law="copies", early_exit=True, alias="ten_crop", activation=None),
        goal(law="devices", task="pose", own_sizing=True, ensemble="two configs"),
        goal(**padded, task="detect", alias="wide_crop"),
        goal(**padded, task="segment", model="layer", ending="sigmoid", activation="sigmoid"),
        goal(law="resuming", policy="file", output_index=0, model="path"),
        *(goal(law="resuming", task="segment", model=x) for x in VALUES["model"]),
        *(
            goal(law="doors", task="restore", bands=None, image=image)
            for image in ("png16", "grey", "rgba")
        ),
        *(goal(law="doors", task="segment", image="jpeg", names=x) for x in VALUES["names"]),
        goal(policy="bare file", threshold=0.4, toolkit=None),
        *([choice] for choice in ALIKE),
    ]
    slow_goals = [
        goal(law="resuming_each_option", task="classify"),
        goal(law="resuming_each_option", task="detect"),
        goal(law="export", alias="hflip", task="segment", ensemble="one config"),
        goal(law="export", alias="five_crop", **cropped),
        goal(law="storage", backend="auto"),
        goal(law="copies", backend="inference", **dict(SETTINGS)),
    ]
    costly = ["alias", "tile", "ensemble", "policy", "any_size", "output_index", "after", "overlay"]
    return QUICK.cover(0, goals, costly) + list(map(QUICK.plainest, slow_goals))


def long_cases(seed):
    """Every pair again, and each slow choice with some tasks."""
    slow = [[choice, ("task", task)] for choice in SLOW for task in TASKS]
    return LONG.cover(seed, random.Random(seed).sample(slow, 12))
