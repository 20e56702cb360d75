"""The images that folders, lists and tables stand for, and the names of their results."""

import os
from pathlib import Path

import pytest
from cli_support import photo, read, table

import patta as tta
from patta.pipeline import inputs


def listed(name, text):
    """Each image's name and label, with paths from the list's folder."""
    Path(name).write_bytes(text.encode())
    _, samples = inputs.find([Path(name)])
    here = os.getcwd() + os.sep
    return {sample.name: str(sample.label).replace(here, "") for sample in samples}


@pytest.mark.parametrize(
    "names",
    [
        ["d.bmp", "d.png/in.png"],
        ["d.bmp", "d.jpg/in.png"],
        ["x/d.bmp", "x/d.npy/deep/in.png"],
        ["d.bmp", "d.png/in.png", "d.bmp.png/in.png", "d.bmp_.bmp"],
    ],
)
def test_no_result_is_named_as_a_folder_of_results(names):
    pixels = {name: photo(f"in/{name}", seed=seed) for seed, name in enumerate(names)}
    pipeline = tta.Pipeline(lambda x: x, "none", task="segment", mean=0, std=1, save_scores=True)
    pipeline.save("in", "out", overlay=True)
    masks = {row["file"]: read(f"out/{row['mask']}").tolist() for row in table("out")}
    assert masks == {name: x.argmax(2).tolist() for name, x in pixels.items()}


def test_a_folder_without_a_suffix_changes_no_stem():
    photo("in/d.png")
    photo("in/d/e.png")
    assert [sample.stem for sample in inputs.find([Path("in")])[1]] == ["d", "d/e"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("val.txt", "image label\na.png 1\nb 2.jpg 0\n"),
        ("val.txt", "image,label\r\na.png,1\r\nb 2.jpg,0\r\n"),
        ("train.csv", "a.png,1\nb 2.jpg,0"),
        ("train.csv", "image,label\na.png,1.0\nb 2.jpg,0.0"),
        ("train.csv", '\ufeff"image";"breed"\r\n"a.png";"1"\r\n;\r\n"b 2.jpg"; 0\r\n'),
        ("train.tsv", "Label\tfile\n1\ta.png\n0\tb 2.jpg\n"),
        ("train.csv", "image_id,label\na,1\nb 2,0\n"),
        ("train.csv", ",id,width,target\n0,a,18,1\n1,b 2,18,0\n"),
        ("train.csv", "id,path,class,label\n5,a.png,x,1\n6,b 2.jpg,y,0\n"),
    ],
)
def test_lists_and_tables_in_their_usual_forms(name, text):
    photo("a.png")
    photo("b 2.jpg")
    assert listed(name, text) == {"a.png": "1", "b 2.jpg": "0"}


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ('image,labels\na.png,"3,7"', "(3, 7)"),
        ("a.png,0,1,1", "(0, 1, 1)"),
        ("mask,image\nmasks\\a.png,a.png", "masks/a.png"),
        ("image,label\na.png,tabby cat", "tabby cat"),
        ("image\na.png", "None"),
        ("id,image\n4,a.png", "None"),
        ("image,width,height\na.png,18,12", "None"),
        ("image,class,target\na.png,1,2", "None"),
    ],
)
def test_the_labels_of_a_table(text, label):
    photo("a.png")
    assert listed("train.csv", text) == {"a.png": label}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("val.txt", "a.pgn 1\na.png 1", "line 1: 'a.pgn 1'"),
        ("train.csv", "image,label\na.png,0.5", "line 2: '0.5' is not a class"),
        ("train.csv", "image,label\na.png,1\n,2", "line 3: '' in column 1 is no image"),
        ("train.csv", "image,label\na.png,1\nTotal,1", "line 3: 'Total' in column 1"),
        ("train.csv", "image,label\na.png,1,2", "line 2: there are more cells"),
        ("train.csv", "image,label\na,1", r"both .*a\.bmp and .*a\.png"),
        ("train.csv", "image,label\nb,1", "--root"),
        ("train.csv", "image,label\n", "holds no images"),
    ],
)
def test_a_list_that_is_unclear_is_refused(name, text, message):
    photo("a.png")
    photo("a.bmp")
    with pytest.raises((ValueError, OSError), match=message):
        listed(name, text)


@pytest.mark.parametrize(
    "text", ["1,dog\n0,tabby cat", "0: tabby cat\n1: dog", "0\ttabby cat\n1\tdog"]
)
def test_numbered_class_names(text):
    Path("names.txt").write_text(text)
    assert inputs.class_names(Path("names.txt")) == ("tabby cat", "dog")
