import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.errors import ProtocolError
from hanse.secure import encoding, union
from hanse.secure.encoding import Field, Kind, Layout, NotFiniteError
from hanse.secure.interface import Collector, Scheme
from hanse.secure.masks import MASKED, PairwiseMasks
from hanse.secure.unmasked import UNMASKED


def agreed(scheme, count):
    sealers = {f"site-{n}": scheme.sealer(f"site-{n}") for n in range(count)}
    offers = {name: sealer.offer for name, sealer in sealers.items()}
    for sealer in sealers.values():
        sealer.agree(offers)
    return sealers


def secure_sum(scheme, kind, parts, order=None):
    """The sum, and how many attempts it took."""
    sealers, fields, exponents = agreed(scheme, len(parts)), {"x": Field(kind, np.shape(parts[0]))}, {"x": 0}
    names = list(sealers)
    for attempt in range(1, 30):
        layout = Layout(fields, exponents, len(names))
        collector = Collector(scheme, layout, names)
        for index in order or range(len(names)):
            for block in scheme.seal(sealers[names[index]], attempt, names, layout, {"x": np.asarray(parts[index])}):
                collector.add(names[index], block)
        totals, exponents = collector.open()
        if totals is not None:
            return totals["x"], attempt
    raise AssertionError("no scale fitted")


@pytest.mark.parametrize("sites", range(2, 51))
def test_masked_equals_unmasked_and_the_true_sum(sites):
    parts = np.random.default_rng(sites).normal(size=(sites, 20))
    for kind, tolerance in ((Kind.SCALED, 1e-12), (Kind.COMPACT, 1e-4), (Kind.EXACT, 0)):
        masked, _ = secure_sum(MASKED, kind, parts)
        assert masked.tobytes() == secure_sum(UNMASKED, kind, parts)[0].tobytes()
        np.testing.assert_allclose(masked, [math.fsum(column) for column in parts.T], rtol=0, atol=tolerance)


@given(st.lists(st.floats(-1e270, 1e270), min_size=2, max_size=6))
def test_exact_sums_round_only_once(values):
    assert secure_sum(MASKED, Kind.EXACT, [[value, -value] for value in values])[0].tolist() == [
        float(sum(map(Fraction, values))),
        -float(sum(map(Fraction, values))),
    ]


def test_incomes_and_tiny_gradients_in_one_exact_sum():
    total, attempts = secure_sum(MASKED, Kind.EXACT, [[7.25e6, 1e-8], [3.5e9, 3e-8], [1e6, -2.5e-8]])
    assert total.tolist() == [3508250000.0, math.fsum([1e-8, 3e-8, -2.5e-8])]
    assert attempts == 1


@pytest.mark.parametrize("kind, precision", [(Kind.SCALED, 1e-14), (Kind.COMPACT, 1e-5)])
@given(power=st.integers(-250, 250), seed=st.integers(0, 99))
def test_the_scale_is_found_for_any_magnitude(kind, precision, power, seed):
    parts = np.random.default_rng(seed).normal(size=(3, 5)) * 10.0**power
    total, _ = secure_sum(MASKED, kind, parts)
    assert np.abs(total - parts.sum(axis=0)).max() <= precision * np.abs(parts).max()


@pytest.mark.parametrize("kind", [Kind.SCALED, Kind.COMPACT])
@pytest.mark.parametrize("sites", [2, 3, 4, 7, 8, 63, 64])
def test_every_site_at_the_very_limit_does_not_wrap(kind, sites):
    total, attempts = secure_sum(UNMASKED, kind, [[1.0, -1.0]] * sites)
    assert (total.tolist(), attempts) == ([sites, -sites], 1)


def test_parts_that_cancel_need_no_finer_scale():
    total, attempts = secure_sum(MASKED, Kind.SCALED, [[0.5], [-0.25], [-0.25]])
    assert (total.tolist(), attempts) == ([0.0], 1)


def test_an_overflowed_sum_does_not_open_the_other_sites_sum():
    layout, openings = Layout({"x": Field(Kind.SCALED, (500,))}, {"x": 0}, 3), []
    for _ in range(2):
        blocks = [next(layout.encode({"x": np.full(500, value)})) for value in (0.25, 0.5, 1000.0)]
        assert layout.decode([sum(blocks)]).totals is None
        openings.append(sum(blocks)[-500:])
    assert len(np.unique(openings)) == 1000


@pytest.mark.parametrize("kind", [Kind.SCALED, Kind.COMPACT, Kind.EXACT])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_what_cannot_be_summed_is_refused_before_anything_is_sent(kind, value):
    with pytest.raises(NotFiniteError):
        Layout({"x": Field(kind, (2,))}, {"x": 0}, 3).encode({"x": np.array([1.0, value])})


def test_counts_that_could_overflow_are_refused():
    with pytest.raises(NotFiniteError):
        secure_sum(MASKED, Kind.COUNT, [[2**62], [2**62], [1]])


def test_many_blocks_in_any_order_of_arrival():
    parts = np.random.default_rng(0).normal(size=(3, 100_001))
    total, _ = secure_sum(MASKED, Kind.SCALED, parts)
    assert total.tobytes() == secure_sum(MASKED, Kind.SCALED, parts, order=[2, 0, 1])[0].tobytes()
    np.testing.assert_allclose(total, parts.sum(axis=0), atol=1e-12)


@pytest.mark.parametrize("kind, length", [(Kind.COUNT, 70_000), (Kind.COMPACT, 140_000), (Kind.EXACT, 2100)])
def test_a_masked_message_is_uniform_and_no_mask_repeats(kind, length):
    sealers = agreed(MASKED, 3)
    layout = Layout({"x": Field(kind, (length,))}, {"x": 0}, 3)
    sent = [
        bytes(block)
        for number in (1, 2)
        for block in MASKED.seal(sealers["site-0"], number, list(sealers), layout, {"x": np.zeros(length, int)})
    ]
    assert max(map(len, sent)) <= encoding.BLOCK_BYTES and len(sent) >= 6
    assert len({block[:32] for block in sent}) == len(sent)
    counts = np.bincount(np.frombuffer(b"".join(sent), np.uint8), minlength=256)
    assert np.sum((counts - counts.mean()) ** 2 / counts.mean()) < 420  # Chi-squared, p about 1e-10.


def test_a_site_never_masks_twice_under_one_number_or_alone():
    sealers = agreed(MASKED, 3)
    site, names = sealers["site-0"], list(sealers)
    site.begin(5, names)
    for number, members in ((5, names), (4, names), (6, names[:1]), (6, names[1:]), (6, [*names, "stranger"])):
        with pytest.raises(ProtocolError):
            site.begin(number, members)


def test_a_weak_key_is_refused():
    site = PairwiseMasks("a")
    site.agree({"a": site.offer, "b": bytes(32)})
    with pytest.raises(ProtocolError, match="site b"):
        site.begin(1, ["a", "b"])


def test_a_sum_opens_only_when_it_is_whole():
    collector = Collector(MASKED, Layout({"x": Field(Kind.COUNT, (2,))}, {}, 2), ["a", "b"])
    collector.add("a", bytes(16))
    for site, block in (("a", bytes(16)), ("b", bytes(15)), ("c", bytes(16))):
        with pytest.raises(ProtocolError, match=f"site {site}"):
            collector.add(site, block)
    with pytest.raises(ProtocolError, match="site b"):
        collector.open()


def test_a_back_end_chooses_its_own_group():
    """One big integer for a block, as Paillier needs, in place of machine words."""
    from hanse.secure.groups import WideRing

    packed = Scheme(WideRing, PairwiseMasks, hides_single_sites=True)
    assert secure_sum(packed, Kind.SCALED, [[0.5, -0.25], [0.125, -0.5]])[0].tolist() == [0.625, -0.75]


@given(st.lists(st.sets(st.binary(max_size=union.MOST_ITEM_BYTES), max_size=12), min_size=1, max_size=5))
def test_union(sets):
    for rows in (4, 16, 64, 256, 1024):
        found = union.read_union(sum(union.table_of(own, rows) for own in sets))
        assert found in (None, sorted(set().union(*sets)))
    assert found is not None


def test_a_union_does_not_show_how_many_sites_hold_an_item():
    def weights(holders):
        tables = (sum(union.table_of([b"a"], 1) for _ in range(holders)) for _ in range(400))
        return np.array([table[0, 0, 0] for table in tables]) / 2.0**63

    for holders in (1, 5):
        assert abs(weights(holders).std() - 3**-0.5) < 0.08  # Uniform from -1 to 1, either way.
