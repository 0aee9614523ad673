import numpy as np
import pytest
from outcomes import becomes, stays

TABLES = {"enable": ["tables"]}
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def resize(attributes="", operands='"", scales', x="1,1,4,5"):
    return f"""(float[{x}] x) => (float[?,?,?,?] y) <float[4] scales = {{1, 1, 1.5, 0.75}},
        int64[4] sizes = {{1, 1, 8, 1}}, float[8] roi = {{0, 0, -0.5, 0.25, 1, 1, 1.25, 1}}, float[0] none = {{}}>
        {{ y = Resize<mode="nearest" {attributes}>(x, {operands}) }}"""


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_resize_is_a_gather_in_every_mode(coordinates, rounding):
    attributes = f', coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    operands = '"", "", sizes' if ROUNDINGS.index(rounding) % 2 != COORDINATES.index(coordinates) % 2 else '"", scales'
    becomes(resize(attributes, operands), "Reshape Gather", 19, **TABLES)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_modes_of_tensorflow(rounding):
    modes = f', nearest_mode="{rounding}", extrapolation_value=9.0, coordinate_transformation_mode='
    becomes(resize(f'{modes}"tf_half_pixel_for_nn"', "none, scales"), "Reshape Gather", 11, **TABLES)
    becomes(resize(f'{modes}"tf_crop_and_resize"', 'roi, "", sizes'), "Reshape Concat Gather", **TABLES)


def test_other_resizes_stay():
    stays(resize())
    stays(resize(x="N,1,4,5"), **TABLES)
    stays(resize().replace("nearest", "linear"), **TABLES)


def one_hot(type_="int64", axis=-1):
    return f"""({type_}[2,4] i, float[2] v) => (float[?,?,?] y) <int64 depth = {{3}}>
        {{ y = OneHot<axis={axis}>(i, depth, v) }}"""


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_one_hot_selects_and_so_keeps_on_beside_a_huge_off(axis):
    indices = np.array([[0, 2, -1, -3], [3, -4, 2**40, 1]])
    feeds = [{"i": indices, "v": np.float32([off, 1])} for off in (0, -1e9, -np.inf)]
    becomes(one_hot(axis=axis), "Unsqueeze " * bool(axis) + "Equal Equal Or Gather Gather Where", feeds=feeds, **TABLES)


def test_one_hot_of_narrower_indices():
    text = one_hot("int32").replace("int64 depth", "int32 depth")
    feeds = [{"i": np.int32([[0, 2, -1, -3], [3, -4, 9, 1]]), "v": np.float32([2, 5])}]
    becomes(text, "Cast Unsqueeze Equal Equal Or Gather Gather Where", feeds=feeds, **TABLES)


def test_other_one_hots_stay():
    stays(one_hot())
    stays("(int64[2] i, float[2] v) => (float[2,?] y) <double depth = {-inf}> { y = OneHot(i, depth, v) }", **TABLES)
    stays("(int64[2] i, int64 depth, float[2] v) => (float[2,?] y) { y = OneHot(i, depth, v) }", **TABLES)
