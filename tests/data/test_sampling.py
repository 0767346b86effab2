import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hrl_jax.data.sampling import Sampler


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 90), st.integers(1, 40), st.integers(1, 3), st.integers(0, 5), st.data())
def test_confusing_images_appear_twice_per_epoch(images, batch_size, repeat, epoch, data):
    confusing = data.draw(st.lists(st.integers(0, images - 1), unique=True))
    draws = list(Sampler(images, confusing, repeat).batches(epoch, batch_size))
    seen = np.concatenate([draw.rows[draw.counted] for draw in draws])
    assert np.bincount(seen).tolist() == [repeat if i in confusing else 1 for i in range(images)]
    assert {len(draw.rows) for draw in draws} == {batch_size}


def test_a_batch_depends_on_seed_epoch_and_step_alone():
    def batch(seed, epoch, step):
        draw = Sampler(200, [3, 4], seed=seed).batches(epoch, 16, draws=2)[step]
        return draw.rows.tolist(), draw.noise.tolist()

    assert batch(0, 1, 2) == batch(0, 1, 2)
    for other in (batch(1, 1, 2), batch(0, 2, 2), batch(0, 1, 3), batch(1, 0, 2)):
        assert other[0] != batch(0, 1, 2)[0] and other[1] != batch(0, 1, 2)[1]
