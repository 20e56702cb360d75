"""A resumed run, after any change, is a fresh run or a refusal. The user's files never change."""

import os
import random
import shutil

from .compare import same_folders, visible_files
from .models import Design
from .options import KEYWORDS, LIVE, QUICK, VALUES
from .setups import put

# These need other files than the case has, or a trial of a back end.
UNCHANGED = ("after", "backend")


def resuming(setup):
    """After a change of the model, of an option, of the policy file or of the inputs."""
    case, pipeline = setup.case, setup.pipeline()
    earlier = _Earlier(setup, pipeline)
    if case["model"] in LIVE:
        setup.layers[0].gain = -1.0
        earlier.resume("a change of the Layer's attribute", setup, pipeline)
        setup.layers[0].set_weights(5)
        earlier.resume("a change of the Layer's weights", setup, pipeline)
    else:
        changes = dict(_single_changes(case))
        drawn = random.Random(str(case)).choice(list(changes))
        for option in sorted({drawn, "output_index"} & set(changes)):
            earlier.resume(f"a change of {option}", setup.but(**{option: changes[option]}))
        retrained = setup.but()
        retrained.first_seed = 1
        earlier.resume("a change of the weights", retrained)

    _change_the_inputs(setup)
    overwrite = bool(case["overwrite"]) or case["model"] in LIVE
    is_accepted = earlier.resume("a change of the inputs", setup, overwrite=overwrite)
    assert is_accepted, "The same pipeline was refused."


def resuming_each_option(setup):
    """After a change of any one option."""
    earlier = _Earlier(setup, setup.pipeline())
    for option, value in _single_changes(setup.case):
        earlier.resume(f"a change to {option}={value!r}", setup.but(**{option: value}))


def _single_changes(case):
    """For each option, the next value that suits the case and the model that it has."""
    for option in ["alias", "coco", "overlay", "own_sizing", *KEYWORDS]:
        values = VALUES[option]
        place = values.index(case[option])
        for value in values[place + 1 :] + values[:place]:
            changed = {**case, option: value}
            is_same_model = Design.of(changed, 0) == Design.of(case, 0)
            if option not in UNCHANGED and is_same_model and QUICK.accepts(changed):
                if option != "bands" or case["image"] != "geotiff16":
                    yield option, value
                break


def _change_the_inputs(setup):
    """One image gets other pixels, and one is deleted."""
    changed, *_, deleted = setup.images
    time = changed.stat().st_mtime
    setup.draw_image(changed, setup.case["size"], seed=99)
    os.utime(changed, (time + 5, time + 5))
    deleted.unlink()
    setup.images = setup.images[:-1]


class _Earlier:
    """The folder of a finished run, to which the user has added files."""

    def __init__(self, setup, pipeline):
        folder = setup.save(setup.folder / "first", pipeline)
        self.folder, self.out = folder, setup.folder / "resumed"
        other_table = "results.csv" if setup.case["format"] else "results.jsonl"
        names = ["notes.txt", other_table]
        for own in sorted(folder.iterdir()):
            if own.is_dir() and own.name != ".patta":
                names += [f"{own.name}/mine.png", f"{own.name}/corrected/a.png"]
        self.users_files = {name: f"The user's {name}".encode() for name in names}
        for name, content in self.users_files.items():
            put(folder / name, content)
        self.files = visible_files(folder)
        shutil.copytree(folder, self.out)

    def resume(self, change, setup, pipeline=None, overwrite=False):
        """Run into a copy of the folder, and say whether that was accepted."""
        pipeline = pipeline or setup.pipeline()
        try:
            return self._resume(setup, pipeline, overwrite)
        except (AssertionError, ValueError, OSError) as error:
            raise AssertionError(f"After {change}: {error}") from error

    def _resume(self, setup, pipeline, overwrite):
        try:
            setup.save(self.out, pipeline, overwrite=overwrite)
        except (ValueError, FileExistsError) as refusal:
            if overwrite or "overwrite" not in str(refusal):
                raise
            assert visible_files(self.out) == self.files, "A refusal changed the folder."
            return False

        files = visible_files(self.out)
        lost = [name for name, x in self.users_files.items() if files.get(name) != x]
        assert not lost, f"The user's {lost} were changed or deleted."
        fresh = setup.save(setup.folder / "fresh", pipeline)
        # Without overwrite, the results of an image that is no longer given may stay.
        left = set() if overwrite else set(self.files) - set(visible_files(fresh))
        same_folders(self.out, fresh, apart_from={*self.users_files, *left})
        shutil.rmtree(fresh)
        if files != self.files or overwrite:
            shutil.rmtree(self.out)
            shutil.copytree(self.folder, self.out)
        return True
