import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as reference

from shiftvit_mm.utils.rle import decode_region, encode_region


@given(st.integers(0, 2**16), st.sampled_from([0, 0.1, 0.9, 1]), st.sampled_from([0, 1, 300]))
def test_a_region_is_coded_as_its_whole_image_would_be(seed, density, room):
    random = np.random.default_rng(seed)
    region = random.random(random.integers(1, 40, 2)) < density
    (top, _), (left, _) = borders = random.integers(0, room + 1, (2, 2)).tolist()
    whole = np.pad(region, borders)
    encoded = reference.encode(np.asfortranarray(whole, np.uint8))
    assert encode_region(region.T, left, top, *whole.shape) == encoded
    part, x, y = decode_region(encoded)
    assert part.sum() == whole.sum()
    assert np.array_equal(part, whole[y : y + part.shape[0], x : x + part.shape[1]])
