import math
import os
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.errors import ProtocolError
from hanse.secure import union
from hanse.secure.encoding import Answer, Encoded, Field, Kind, Layout, NotFiniteError
from hanse.secure.interface import Collector, Scheme, Sealed
from hanse.secure.masks import MASKED, PairwiseMasks
from hanse.secure.members import Members, reach
from hanse.secure.streams import BLOCK_BYTES
from hanse.secure.unmasked import UNMASKED


def agreed(scheme, count):
    sealers = {f"site-{n}": scheme.sealer(f"site-{n}", os.urandom(32)) for n in range(count)}
    return sealers, {name: sealer.offer for name, sealer in sealers.items()}


def secure_sum(scheme, kind, parts, order=None):
    """The sum, and how many attempts it took."""
    (sealers, offers), fields, exponents = agreed(scheme, len(parts)), {"x": Field(kind, np.shape(parts[0]))}, {"x": 0}
    names = list(sealers)
    for attempt in range(1, 30):
        layout = Layout(fields, exponents, len(names))
        collector = Collector(scheme, layout, names)
        for place in order or range(len(names)):
            seal = sealers[names[place]].begin(attempt, Members(offers), False)
            for index, block in enumerate(Sealed(scheme, layout, Answer(fields, {"x": parts[place]}), seal)):
                collector.add(names[place], index, block)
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
    parts = np.random.default_rng(seed).normal(size=(3, 5)) * 10.0 ** (power / 8 if kind is Kind.COMPACT else power)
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
    fields = {"x": Field(Kind.SCALED, (500,))}
    layout, openings = Layout(fields, {"x": 0}, 3), []
    for _ in range(2):
        blocks = [Encoded(layout, Answer(fields, {"x": np.full(500, value)})).block(0) for value in (0.25, 0.5, 1000.0)]
        assert layout.decode([sum(blocks)]).totals is None
        openings.append(sum(blocks)[-500:])
    assert len(np.unique(openings)) == 1000


@pytest.mark.parametrize("kind", [Kind.SCALED, Kind.COMPACT, Kind.EXACT])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_what_cannot_be_summed_is_refused_before_anything_is_sent(kind, value):
    with pytest.raises(NotFiniteError):
        Answer({"x": Field(kind, (2,))}, {"x": np.array([1.0, value])})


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
    (sealers, offers), fields = agreed(MASKED, 3), {"x": Field(kind, (length,))}
    layout, zeros = Layout(fields, {"x": 0}, 3), Answer(fields, {"x": np.zeros(length, int)})
    seals = [sealers["site-0"].begin(number, Members(offers), False) for number in (1, 2)]
    sent = [bytes(block) for seal in seals for block in Sealed(MASKED, layout, zeros, seal)]
    assert max(map(len, sent)) <= BLOCK_BYTES and len(sent) >= 6
    assert len({block[:32] for block in sent}) == len(sent)
    counts = np.bincount(np.frombuffer(b"".join(sent), np.uint8), minlength=256)
    assert np.sum((counts - counts.mean()) ** 2 / counts.mean()) < 420  # Chi-squared, p about 1e-10.


def test_a_message_sent_again_is_the_same_bytes_even_its_flags_and_noise():
    (sealers, offers), fields = agreed(MASKED, 3), {"x": Field(Kind.SCALED, (40_000,))}
    answer, seal = Answer(fields, {"x": np.full(40_000, 5.0)}), sealers["site-0"].begin(1, Members(offers), True)
    sealed = Sealed(MASKED, Layout(fields, {"x": 0}, 3), answer, seal)
    first = [bytes(block) for block in sealed]
    assert [bytes(block) for block in sealed] == first and [bytes(b) for b in sealed.blocks_from(1)] == first[1:]


def test_a_site_never_masks_twice_under_one_number_or_alone():
    sealers, offers = agreed(MASKED, 3)
    site = sealers["site-0"]
    site.begin(5, Members(offers), False)
    for number, members in (
        (5, offers),
        (4, offers),
        (6, {"site-0": site.offer}),
        (6, {**offers, "site-0": bytes(32)}),
    ):
        with pytest.raises(ProtocolError):
            site.begin(number, Members(members), False)


def test_a_weak_key_is_refused():
    site = PairwiseMasks("a", os.urandom(32))
    with pytest.raises(ProtocolError, match="site b"):
        site.begin(1, Members({"a": site.offer, "b": bytes(32)}), False)


def test_a_sum_opens_only_when_it_is_whole_and_counts_a_block_once():
    collector = Collector(UNMASKED, Layout({"x": Field(Kind.COUNT, (2,))}, {}, 2), ["a", "b"])
    ones = np.ones(2, np.int64).tobytes()
    for _ in range(2):
        collector.add("a", 0, ones)
    for site, index, block in (("a", 1, ones), ("b", 0, ones[1:]), ("b", 1, ones), ("c", 0, ones)):
        with pytest.raises(ProtocolError, match=f"site {site}"):
            collector.add(site, index, block)
    with pytest.raises(ProtocolError, match="site b"):
        collector.open()
    collector.add("b", 0, ones)
    assert collector.open().totals["x"].tolist() == [2, 2]


@pytest.mark.parametrize("silent, opens", [(0, True), (1, True), (2, False)])
def test_a_locked_sum_opens_with_the_keys_of_all_but_one_site(silent, opens):
    (sealers, offers), fields = agreed(MASKED, 4), {"x": Field(Kind.COUNT, (3,))}
    layout, collectors = Layout(fields, {}, 4), [Collector(MASKED, Layout(fields, {}, 4), offers) for _ in range(2)]
    for name, sealer in sealers.items():
        [block] = Sealed(MASKED, layout, Answer(fields, {"x": np.arange(3)}), sealer.begin(7, Members(offers), True))
        for collector in collectors:
            collector.add(name, 0, block)
    assert np.abs(collectors[0].open().totals["x"]).min() > 1000
    unlock = MASKED.unlock(7, Members(offers), {name: sealers[name].key(7) for name in list(offers)[silent:]})
    assert (unlock is not None) == opens
    assert not opens or collectors[1].open(unlock).totals["x"].tolist() == [0, 4, 8]


def test_an_attempt_that_was_given_up_can_never_be_unlocked():
    sealers, offers = agreed(MASKED, 4)
    sealers["site-0"].begin(1, Members(offers), True)
    sealers["site-0"].begin(2, Members(dict(list(offers.items())[:3])), True)
    with pytest.raises(ProtocolError, match="latest attempt"):
        sealers["site-0"].key(1)


def test_a_back_end_chooses_its_own_group():
    """One big integer for a block, as Paillier needs, in place of machine words."""
    from hanse.secure.groups import WideRing

    packed = Scheme(lambda block: WideRing(block.bits, block.length), PairwiseMasks, MASKED.unlock)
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


@pytest.mark.parametrize("sites", [65, 300])
def test_many_sites_mask_with_a_few_neighbours_and_the_masks_still_cancel(sites):
    members = Members(agreed(MASKED, sites)[1])
    graph = {site: set(members.neighbours(site)) for site in members.names}
    assert {len(own) for own in graph.values()} == {2 * reach(sites)} and 2 * reach(sites) < 40
    assert all(site in graph[other] for site, own in graph.items() for other in own)
    assert graph["site-0"] != set(Members(agreed(MASKED, sites)[1]).neighbours("site-0"))
    assert secure_sum(MASKED, Kind.COUNT, np.arange(sites)[:, None])[0].tolist() == [sites * (sites - 1) // 2]


@pytest.mark.parametrize("sites", [65, 1000, 100_000])
def test_the_stated_chance_that_a_third_of_the_sites_cut_the_circle(sites):
    side, colluding = reach(sites), sites // 3
    both_runs_collude = math.prod(Fraction(max(colluding - n, 0), sites - n) for n in range(2 * side))
    assert math.comb(sites, 2) * both_runs_collude < Fraction(1, 2**40)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("sites", [2, 3, 4, 10, 16, 17, 300])
@pytest.mark.parametrize("scheme", [MASKED, UNMASKED], ids=["masked", "unmasked"])
def test_coarse_sums_are_of_the_rounded_values_and_never_wrap(scheme, sites, bits):
    parts = np.random.default_rng(sites).uniform(-1, 1, (sites, 1003))
    parts[:, :2] = [-1, 1]
    (sealers, offers), fields = agreed(scheme, sites), {"x": Field(Kind.SCALED, (1003,), coarse_bits=bits)}
    layout, members = Layout(fields, {"x": 0}, sites), Members(offers)
    collector = Collector(scheme, layout, list(sealers))
    for (name, sealer), part in zip(sealers.items(), parts, strict=True):
        collector.add_for([name], Sealed(scheme, layout, Answer(fields, {"x": part}), sealer.begin(1, members, False)))
    sent_bits = bits + math.ceil(math.log2(sites)) * scheme.hides_single_sites
    assert collector.sizes[-1] == pytest.approx(1003 * sent_bits / 8, abs=5)
    steps = 2 ** (bits - 1)
    rounded = np.minimum(np.rint(parts * steps), steps - 1) / steps
    assert np.array_equal(collector.open().totals["x"], rounded.sum(axis=0))
    assert np.array_equal(layout.lost_in_rounding("x", parts[0]), parts[0] - rounded[0])


def test_a_mask_covers_every_bit_of_a_coarse_message():
    (sealers, offers), fields = agreed(MASKED, 10), {"x": Field(Kind.SCALED, (80_000,), coarse_bits=8)}
    seal = sealers["site-0"].begin(1, Members(offers), False)
    *_, block = Sealed(MASKED, Layout(fields, {"x": 0}, 10), Answer(fields, {"x": np.zeros(80_000)}), seal)
    planes = np.unpackbits(np.frombuffer(block, np.uint8)).reshape(12, -1, 8)
    assert np.abs(planes.mean(axis=1) - 0.5).max() < 0.04
