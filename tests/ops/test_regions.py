"""Region pools, deformable convolutions and image frames, where ONNX's node tests stop."""

import numpy as np
import pytest
from graphs import proto
from single_ops import assert_like_onnxruntime, floats, ours

import graphcert
from graphcert.graph.errors import RunError

# Inside, past each edge, outside, tiny, empty and backwards.
BOXES = np.array(
    [
        [0.3, 1.2, 6.4, 5.1],
        [-3.3, -2.6, 4.1, 3.2],
        [4.2, 3.1, 13.7, 11.3],
        [21, 22, 25, 26],
        [2.1, 2.2, 2.3, 2.4],
        [3, 3, 3, 3],
        [6.1, 5.2, 1.3, 2.4],
    ],
    "f",
)
IMAGES = np.array([0, 1, 1, 0, 1, 0, 1])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize(
    ("opset", "more"),
    [(10, ""), (16, ", spatial_scale=0.7"), (16, ', coordinate_transformation_mode="output_half_pixel"')],
)
def test_aligned_regions(mode, samples, opset, more):
    node = f'RoiAlign<mode="{mode}", sampling_ratio={samples}, output_height=2, output_width=3{more}>(x, rois, i)'
    assert_like_onnxruntime(node, opset, x=floats(2, 3, 7, 9), rois=BOXES, i=IMAGES)


def test_no_regions():
    assert ours("RoiAlign(x, rois, i)", x=floats(2, 3, 7, 9), rois=BOXES[:0], i=IMAGES[:0])[0].shape == (0, 3, 1, 1)


@pytest.mark.parametrize("image", [-1, 2])
def test_a_region_must_be_in_an_image(image):
    with pytest.raises(RunError):
        ours("RoiAlign(x, rois, i)", x=floats(2, 3, 7, 9), rois=BOXES[:1], i=np.array([image]))
    with pytest.raises(RunError):
        ours(
            "MaxRoiPool<pooled_shape=[1, 1]>(x, rois)", x=floats(2, 3, 7, 9), rois=np.array([[image, 0, 0, 1, 1]], "f")
        )


@pytest.mark.parametrize("attrs", ["[2, 3]", "[7, 7]", "[3, 1], spatial_scale=0.5"])
def test_pooled_regions(attrs):
    rois = np.column_stack([IMAGES, BOXES]).astype("f")
    assert_like_onnxruntime(f"MaxRoiPool<pooled_shape={attrs}>(x, rois)", x=floats(2, 3, 7, 9), rois=rois)


@pytest.mark.parametrize("operands", ["", ", b", ', "", mask'])
def test_deformable_conv(operands):
    attrs = "group=2, offset_group=3, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]"
    feeds = {"x": floats(2, 6, 6, 7), "w": floats(4, 3, 3, 2), "b": floats(4), "mask": floats(2, 18, 4, 6)}
    assert_like_onnxruntime(f"DeformConv<{attrs}>(x, w, at{operands})", 19, at=3 * floats(2, 36, 4, 6), **feeds)


@pytest.mark.parametrize("rank", [1, 3])
def test_deformable_conv_without_offsets_is_conv(rank):
    feeds = {"x": floats(1, 2, *[4] * rank), "w": floats(3, 2, *[2] * rank)}
    (y,) = ours("DeformConv(x, w, at)", 19, at=np.zeros((1, rank << rank, *[3] * rank), "f"), **feeds)
    np.testing.assert_allclose(y, ours("Conv(x, w)", **feeds)[0], atol=1e-6)


def test_blocks_that_overlap_add_up():
    feeds = {"x": floats(2, 18, 24), "image": np.array([6, 7]), "block": np.array([3, 2])}
    assert_like_onnxruntime("Col2Im<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]>(x, image, block)", **feeds)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 2, 3, 4)])
def test_affine_grids(align, size):
    theta = floats(2, len(size) - 2, len(size) - 1)
    assert_like_onnxruntime(f"AffineGrid<align_corners={align}>(theta, size)", 20, theta=theta, size=np.array(size))


def test_one_pixel_is_in_the_middle_and_not_at_two_corners():
    feeds = {"theta": floats(2, 2, 3), "size": np.array([2, 1, 1, 3])}
    assert_like_onnxruntime("AffineGrid(theta, size)", 20, **feeds)
    assert np.isnan(ours("AffineGrid<align_corners=1>(theta, size)", 20, **feeds)[0]).all()


@pytest.mark.parametrize("shape", [(2, 9), (8, 3), (5, 6)])
def test_an_odd_margin_leaves_more_at_the_end(shape):
    assert_like_onnxruntime("CenterCropPad<axes=[-1, 0]>(x, shape)", x=floats(6, 2, 5), shape=np.array(shape))


@pytest.mark.parametrize(
    ("node", "wrong"),
    [
        ("RoiAlign<output_height=2>({}, boxes, i)", "RoiAlign<output_height=2, sampling_ratio=1>({}, boxes, i)"),
        ("MaxRoiPool<pooled_shape=[2, 2]>({}, rois)", "MaxRoiPool<pooled_shape=[2, 2], spatial_scale=0.5>({}, rois)"),
    ],
)
def test_a_scale_may_move_through_a_pool(node, wrong):
    def model(body):
        weights = (
            "float c = {0.3}, float[1,4] boxes = {0, 1, 6, 5}, int64[1] i = {0}, float[1,5] rois = {0, 0, 1, 6, 5}"
        )
        return proto(f"(float[1,C,7,9] x) => (float[?] y) <{weights}> {{ {body} }}")

    before = model(f"t = {node.format('x')} y = Mul(t, c)")
    for after, verdict in ((node, "equivalent"), (wrong, "different")):
        assert graphcert.verify_rewrite(before, model(f"t = Mul(x, c) y = {after.format('t')}")).verdict == verdict
