from pathlib import Path

import pytest
from bundled_configs import bundled_config
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.errors import UserError
from shiftvit_mm.reproduce.costs import count_flops
from shiftvit_mm.reproduce.zoo import TABLES, read_rows
from shiftvit_mm.reproduce.zoo_page import with_tables
from shiftvit_mm.utils.config_files import CONFIG_ROOT, list_configs


def test_the_metafile_lists_every_full_size_config():
    names = [name for name in list_configs() if "quick" not in name and "extras/" not in name]
    configs = {CONFIG_ROOT / f"{name}.py" for name in names}
    assert {row.config for row in read_rows().values()} == configs


def test_every_row_is_in_a_table_and_every_figure_has_a_source():
    for row in read_rows().values():
        assert row.tables
        assert set(row.tables) <= TABLES.keys()
        assert row.source or not row.published
        assert row.published.keys() <= {"Parameters", "FLOPs", *(m.name for m in row.metrics)}


def test_the_docs_tables_follow_the_metafile():
    page = (Path(__file__).parents[2] / "docs/model_zoo.md").read_text(encoding="utf-8")
    assert page == with_tables(page), "Run the command at the top of configs/metafile.yml."
    assert all(f"[{name}](" in page for name in read_rows())


def test_our_counts_agree_with_swins_published_ones():
    rows = [row for row in read_rows().values() if "FLOPs" in row.published]
    assert len(rows) == 8
    for row in rows:
        assert row.parameters == pytest.approx(row.published["Parameters"], abs=0.6e6)
        assert row.gmacs == pytest.approx(row.published["FLOPs"] / 1e9, rel=0.03)


def test_our_counts_agree_with_shiftvits_published_ones():
    published = dict(
        t_light=(19_608_328, 2.96),
        t=(28_566_664, 4.58),
        s_light=(33_796_360, 5.74),
        s=(50_304_136, 8.74),
        b_light=(59_708_776, 10.19),
        b=(89_026_408, 15.54),
    )
    for size, figures in published.items():
        row = read_rows()[f"shift_{size}_imagenet"]
        assert (row.parameters, round(row.gmacs, 2)) == figures


@pytest.mark.parametrize(
    "name",
    [
        "shift_t_light_imagenet",
        "cascade_mask_rcnn_swin_t_3x_coco",
        "upernet_shift_t_light_ade20k",
        "deit_t_25_imagenet",
    ],
)
def test_the_metafile_holds_what_the_counter_finds(name):
    row = read_rows()[name]
    cost = count_flops(bundled_config(row.config))
    assert (cost.parameters, round(cost.gmacs, 3)) == (row.parameters, row.gmacs)


def test_the_small_swin_has_the_small_shiftvits_compute():
    # At this size no window is padded.
    shift, swin = (
        count_flops(bundled_config(f"quick/{name}", {"model.backbone.patch_size": 7})).gmacs
        for name in ("classifier", "classifier_swin")
    )
    assert swin == pytest.approx(shift, rel=0.06)


@given(st.data())
def test_a_whole_name_selects_one_row_and_a_part_every_row_that_holds_it(data):
    table = data.draw(st.sampled_from(list(TABLES.values())))
    row = data.draw(st.sampled_from(table.rows))
    assert table.select([row.name]) == [row]
    part = row.name[data.draw(st.integers(0, 3)) : -1]
    assert table.select([part]) == [other for other in table.rows if part in other.name]


def test_a_misspelt_row_gets_close_matches():
    with pytest.raises(UserError, match="Did you mean shift_t_imagenet"):
        TABLES["imagenet"].select(["shift_t_imagnet"])


@pytest.mark.parametrize("table", TABLES.values(), ids=list(TABLES))
def test_a_quick_run_has_several_rows_by_default(table):
    assert len(table.select(table.quick_rows)) >= 3
