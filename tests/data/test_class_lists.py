import pytest
from label_builders import text

from shiftvit_mm.data.class_lists import read_class_list
from shiftvit_mm.errors import UserError


@pytest.mark.parametrize(
    "content",
    [
        "id,name\n0,background\n1,road\n2,car",
        "Street scenes\n\nid;name\n2;car\n1;road\n0;background\n;",
        "Classes\nbackground\nroad\ncar",
        "My street classes:\n-----\nbackground\nroad\ncar",
        "label\nbackground\nroad\ncar",
        "#classes\nbackground\nroad # paved\ncar",
        "car 2\nroad 1\nbackground 0",
        '"background"=0\n"road"=1\n"car"=2',
        "0: background\n1: road\n2: car",
        "name,r,g,b\nbackground,0,0,0\nroad,1,2,3\ncar,9,9,9",
        "2 car (9, 9, 9)\n1 road (1, 2, 3)\n0 background (0, 0, 0)",
        "background, road, car",
    ],
)
def test_every_form_gives_the_same_classes(tmp_path, content):
    listed = read_class_list(text(tmp_path / "classes.txt", content))
    assert (listed.names, listed.values) == (["background", "road", "car"], [0, 1, 2])


@pytest.mark.parametrize(
    "names",
    [["10 yen", "50 yen"], ["type 1", "type 2"], ["route 66", "pier 7"], ["label", "cap"], ["7"]],
)
def test_names_that_look_like_more_stay_whole(tmp_path, names):
    assert read_class_list(text(tmp_path / "classes.txt", "\n".join(names))).names == names


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("2 car\n1 road\nbackground", "background"),
        ("background\n1 road\n2 car", "background"),
        ("Street scenes\nbackground\nroad", "Street scenes"),
        ("id,name,notes\n0,background,all else\n1,road,paved", "id,name,notes"),
    ],
)
def test_an_unclear_line_is_named(tmp_path, content, line):
    with pytest.raises(UserError, match=f"the line '{line}'"):
        read_class_list(text(tmp_path / "classes.txt", content))
