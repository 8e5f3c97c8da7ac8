from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fednode.schemas.config import Codec
from fednode.schemas.layout import DType
from fednode.wire.codecs.coder import BLOCK, Coder
from fednode.wire.editions import Published, Replica
from fednode.wire.layout import Layout, LayoutError, Part
from fednode.wire.letters import Blob, Refusal

SIZE = BLOCK + 5000
LOSSY = ["float16", "quantized", "topk"]
RANDOM = np.random.default_rng(0)
BASE = (RANDOM.normal(0, 0.05, SIZE).astype(np.float32), np.arange(3))
UPDATE = RANDOM.laplace(0, 0.001, SIZE).astype(np.float32)
TRAINED = (BASE[0] + UPDATE, BASE[1] + 1)
quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def coder(kind, size=SIZE):
    return Coder(Codec(kind=kind), [Part(np.dtype("float32"), True, size), Part(np.dtype("int64"), False, 3)])


@quick
@given(
    st.sampled_from(get_args(DType)),
    st.sampled_from([0, 1, 7, 5000, BLOCK + 1]),
    st.sampled_from([1, 4, 256]),
    st.booleans(),
)
def test_lossless_is_bit_exact_for_any_bits(dtype, size, variety, with_base):
    part, random = Part(np.dtype(dtype), True, size), np.random.default_rng(size)
    values, base = (
        (random.integers(0, variety, size * part.dtype.itemsize, np.uint8).view(part.dtype),) for _ in range(2)
    )
    lossless, base = Coder(Codec(), [part]), base if with_base else None
    blob = lossless.encode(values, base)
    assert blob.size <= lossless.largest_blob
    assert lossless.decode(blob, base)[0].tobytes() == values[0].tobytes()


def test_a_base_makes_a_lossless_blob_smaller():
    lossless = coder("lossless")
    assert lossless.encode(TRAINED, BASE).size < 0.9 * lossless.encode(TRAINED).size < 0.9 * lossless.raw_size


@pytest.mark.parametrize(("kind", "error", "ratio"), [("float16", 1e-3, 2), ("quantized", 1.6, 25), ("topk", 0.8, 20)])
def test_a_lossy_codec_keeps_to_its_error_and_leaves_buffers_exact(kind, error, ratio):
    blob = coder(kind).encode(TRAINED, BASE, seed=1)
    weights, counters = coder(kind).decode(blob, BASE)
    assert np.linalg.norm(weights - TRAINED[0]) < error * np.linalg.norm(UPDATE)
    assert blob.size * ratio < coder(kind).raw_size
    assert counters.tolist() == [1, 2, 3]


def test_stochastic_rounding_has_no_bias():
    quantized = coder("quantized")
    mean = np.mean([quantized.decode(quantized.encode(TRAINED, BASE, seed), BASE)[0] for seed in range(100)], axis=0)
    assert np.linalg.norm(mean - TRAINED[0]) < 0.16 * np.linalg.norm(UPDATE)


@pytest.mark.parametrize("kind", LOSSY)
def test_values_that_are_not_finite_travel_exactly(kind):
    broken = (np.where(np.arange(SIZE) == 9, np.float32("nan"), TRAINED[0]), TRAINED[1])
    assert coder(kind).decode(coder(kind).encode(broken, BASE, 1), BASE)[0].tobytes() == broken[0].tobytes()


@pytest.mark.parametrize("kind", ["lossless", *LOSSY])
def test_a_receiver_any_number_of_rounds_behind_gets_the_publishers_very_bits_at_no_more_than_full_cost(kind):
    codec, editions = coder(kind), [Published(coder(kind), BASE)]
    for round_ in range(1, 9):
        editions.append(editions[-1].next((BASE[0] + round_ * UPDATE, BASE[1])))
    sizes = []
    for held in editions:
        edition, blob = editions[-1].blob_for(held.name)
        weights = Replica(held.name, held.weights).read(codec, edition, Blob.of(blob.data))
        assert weights[0].tobytes() == editions[-1].weights[0].tobytes()
        sizes.append(blob.size)
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[-2] < editions[-1].blob_for("0123")[1].size
    assert sizes[0] <= codec.raw_size


@pytest.mark.parametrize("kind", LOSSY)
def test_published_weights_close_in_on_a_model_that_stands_still(kind):
    published = Published(coder(kind), BASE)
    for _ in range(40):
        published = published.next(TRAINED)
    assert np.linalg.norm(published.weights[0] - TRAINED[0]) < 0.05 * np.linalg.norm(UPDATE)


@quick
@given(
    st.sampled_from(["none", "lossless", *LOSSY]),
    st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 255)), max_size=4),
    st.integers(0, 3),
)
def test_a_damaged_blob_decodes_to_the_right_shapes_or_is_refused(kind, damage, cut):
    codec, base, trained = coder(kind, 600), (BASE[0][:600], BASE[1]), (TRAINED[0][:600], TRAINED[1])
    data = bytearray(codec.encode(trained, base, 1).data)
    for place, value in damage:
        data[place % len(data) if value % 2 else place % 40] = value
    try:
        shapes = [part.shape for part in codec.decode(Blob.of(data[: len(data) - cut]), base)]
    except Refusal:
        return
    assert shapes == [(600,), (3,)]
    assert not cut


def test_tied_tensors_lie_in_one_place_and_a_wrong_shape_is_never_broadcast():
    shared = np.ones((4, 2), np.float32)
    tensors = {"in": shared, "out": shared, "steps": np.array(1)}
    layout = Layout.of(tensors)
    assert layout.nbytes == shared.nbytes + 8
    for wrong, named in (
        ({"in": shared[:1]}, "shape"),
        ({"out": shared * 2}, "tied"),
        ({"steps": np.array(0.5)}, "cannot"),
        ({"new": shared}, "not part"),
    ):
        with pytest.raises(LayoutError, match=named):
            layout.pack(tensors | wrong)
