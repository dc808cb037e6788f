"""The way of a request through L1, the SM's port to the crossbar, L2 and DRAM.

Each unit serves its work in order, so a request's completion is known when it issues. L1 is simulated line by line.
Whether L2 hits is drawn from what the whole grid does to each array, since most of its blocks are not simulated.
"""

import math

from microbench.kernels.emulator import tracing
from microbench.kernels.emulator.native import Record, count_ones, inlined, internal
from microbench.kernels.simulator import state as t

_LINES_PER_PAGE_SHIFT = 5  # L2's partitions are interleaved every 4 KiB
_FULL_LOAD = 0.9  # beyond this share of DRAM's bandwidth, the simulated queue itself gives the delay


@inlined
def _hashed(value: int) -> float:
    """Return a number from 0 to 1 that depends only on `value`."""
    value = (value ^ value >> 29) * 0x2545F4914F6CDD1D
    value = (value ^ value >> 32 & 0xFFFFFFFF) * 0x2545F4914F6CDD1D
    return (value >> 24 & 0xFFFFFF) / 0x1000000


@inlined
def _drawn(card: Record) -> float:
    card.random += 1
    return _hashed(card.random)


@inlined
def queueing_delay(card: Record) -> float:
    """Draw the wait for a refresh, and that behind the SMs that are not simulated, which is an M/M/1 queue's."""
    load = min(card.dram_load, _FULL_LOAD)
    refresh = card.refresh_delay * max(0.0, 1 - _drawn(card) / card.refresh_share)
    return float(refresh - math.log(1 - _drawn(card)) * card.dram_queueing * load / (1 - load))


@inlined
def _use_dram(card: Record, busy: Record, sectors: float, cost: float) -> None:
    card.dram_free = max(card.dram_free, card.now) + cost
    card.dram_work += cost
    busy[t.DRAM] += cost
    busy[t.DRAM_SECTORS] += sectors


@inlined
def _use_port(sm: Record, busy: Record, start: float, cost: float) -> float:
    start = max(start, sm.port_free)
    sm.port_free = start + cost
    busy[t.PORT] += cost
    return start


@inlined
def _cached_line(l1: Record, sm: Record, card: Record, tag: int) -> Record:
    """Return a line's place in L1, or else the least recently used of its set."""
    first = t.WAYS * ((tag * 0x2545F4914F6CDD1D >> 32 & 0xFFFFFF) * card.l1_sets >> 24)
    oldest = first
    for way in range(first, first + t.WAYS):
        if l1[way].tag == tag:
            oldest = way
            break
        if l1[way].used < l1[oldest].used:
            oldest = way
    sm.l1_clock += 1
    l1[oldest].used = sm.l1_clock
    return l1[oldest]


@inlined
def _allocate(line: Record, tag: int) -> None:
    line.tag, line.sent = tag, -1
    for sector in range(4):
        line.ready[sector] = t.NOT_CACHED


@inlined
def _tag_of(word: int, number: int, block: int) -> int:
    """Many blocks replay one trace, so a line is taken to be each block's own unless many of them read it."""
    return word & tracing.LINE_MASK | (0 if number & t.SHARED_BY_BLOCKS else block + 1) << 22


@inlined
def _read_l2(
    card: Record, sm: Record, busy: Record, array: Record, start: float, sectors: int, from_dram: int, is_far: bool
) -> float:
    """Return when some sectors of a line arrive from L2, of which `from_dram` are fetched first."""
    sent = _use_port(sm, busy, start, card.port_request)
    # The request shares the way to L2 with writes. The data have a way back of their own.
    request_cost, cost = card.read_request * (1 - array.merged), sectors * card.read_sector * (1 - array.merged)
    card.write_free = max(card.write_free, card.now) + request_cost
    card.read_free = max(card.read_free, card.now) + cost
    busy[t.L2_WRITE] += request_cost
    busy[t.L2_READ] += cost
    busy[t.L1_DATA] += sectors / 4
    sm.banks_free = max(sm.banks_free, card.now) + sectors / 4
    served = max(sent, card.write_free, card.read_free)
    if not from_dram:
        return float(served + (card.far_latency if is_far else card.l2_latency))
    _use_dram(card, busy, from_dram, max(from_dram * card.dram_sector, array.lone_read))
    return float(max(served, card.dram_free) + card.dram_latency + card.dram_spread * (is_far - 0.5))


@internal
def load_lines(
    ins: Record,
    work: t.Work,
    machine: t.Machine,
    card: Record,
    sm_index: int,
    block: int,
    at: int,
    count: int,
    start: float,
) -> float:
    """Return when the last of a load's lines is in L1. They are the `count` words of the traces from `at` on."""
    sm, l1, fills, done, delay = machine.sms[sm_index], machine.l1[sm_index], machine.fills[sm_index], 0.0, -1.0
    for index in range(at, at + count):
        word = int(work.words[index])
        number = work.line_arrays[word & tracing.LINE_MASK]
        array, tag = work.arrays[number & ~t.SHARED_BY_BLOCKS], _tag_of(word, number, block)
        missed = word >> tracing.SECTORS_SHIFT & 15
        line, is_new = l1[0], False
        if not ins.bypass_l1:
            line = _cached_line(l1, sm, card, tag)
            is_new = line.tag != tag
            if is_new:  # if every line of L1 is waiting for its data, the load waits for the oldest
                _allocate(line, tag)
                start = max(start, fills[sm.fill_count % card.l1_lines])
                sm.lsu_free = max(sm.lsu_free, start)
            for sector in range(4):
                if missed >> sector & 1 and line.ready[sector] != t.NOT_CACHED:
                    done = max(done, line.ready[sector])
                    missed &= ~(1 << sector)
            if not missed:
                continue
        page = tag >> _LINES_PER_PAGE_SHIFT
        share = card.evicted_share if word & tracing.EVICTED else array.read_share
        from_dram = word >> tracing.NEW_SHIFT & 7 if share and _hashed(page) < share else 0
        is_far = _hashed(~page) < (0.5 if from_dram else array.far_share)
        arrives = _read_l2(card, sm, machine.busy, array, start, count_ones(missed), from_dram, is_far)
        if from_dram:
            if delay < 0 or (word ^ int(work.words[index - 1])) & tracing.LINE_MASK > 3:  # in another DRAM channel
                delay = queueing_delay(card)
            arrives += delay
        done = max(done, arrives)
        if not ins.bypass_l1:
            for sector in range(4):
                if missed >> sector & 1:
                    line.ready[sector] = arrives
            if is_new:
                fills[sm.fill_count % card.l1_lines] = arrives
                sm.fill_count += 1
    return done


@internal
def load_coalesced(
    ins: Record, work: t.Work, machine: t.Machine, card: Record, sm_index: int, sectors: int, start: float
) -> float:
    """Return when a load would be done if it asked only for its ideal number of sectors."""
    done = 0.0
    if _drawn(card) < ins.l1_miss_share:
        from_dram, is_far = _drawn(card) < ins.dram_share, _drawn(card) < 0.5 * ins.dram_share
        for first in range(0, sectors, 4):
            some = min(sectors - first, 4)
            sm = machine.sms[sm_index]
            done = _read_l2(card, sm, machine.busy, work.arrays[0], start, some, some * from_dram, is_far)
        done += queueing_delay(card) if from_dram else 0.0
    return done


@inlined
def _write_l2(card: Record, sm: Record, busy: Record, start: float, port_cost: float, cost: float) -> float:
    """Return when L2 takes a write. The port stalls once too much is on its way there, or waits for DRAM."""
    sent = _use_port(sm, busy, start, port_cost)
    card.write_free = max(card.write_free, card.now) + cost
    busy[t.L2_WRITE] += cost
    sm.port_free = max(sm.port_free, card.write_free - card.l2_slack)
    return float(max(sent, card.write_free))


@inlined
def _write_back(card: Record, sm: Record, busy: Record, sectors: float, filled: float, least: float) -> None:
    """Write sectors to DRAM, unless L2 still has clean lines to replace. Those that are `filled` are read first."""
    card.unwritten_sectors -= sectors
    if sectors and card.unwritten_sectors < 0:
        cost = max(sectors * card.dram_sector, least) + max(filled * sectors * card.dram_sector, filled * least)
        _use_dram(card, busy, sectors * (1 + filled), cost)
        sm.port_free = max(sm.port_free, card.dram_free - card.dram_slack)


@internal
def store_lines(
    ins: Record,
    work: t.Work,
    machine: t.Machine,
    card: Record,
    sm_index: int,
    block: int,
    at: int,
    count: int,
    start: float,
) -> float:
    """Return when L2 has taken the last of a store's lines."""
    sm, busy, done = machine.sms[sm_index], machine.busy, 0.0
    for index in range(at, at + count):
        word = int(work.words[index])
        number, mask = work.line_arrays[word & tracing.LINE_MASK], word >> tracing.SECTORS_SHIFT & 15
        array = work.arrays[number & ~t.SHARED_BY_BLOCKS]
        sectors, is_partial = count_ones(mask), word & tracing.PARTIAL != 0
        port_cost = sectors * card.port_sector + card.port_partial * is_partial
        line, new, joins = machine.l1[sm_index, 0], word >> tracing.NEW_SHIFT & 7, False
        if not ins.bypass_l1:
            tag = _tag_of(word, number, block)
            line = _cached_line(machine.l1[sm_index], sm, card, tag)
            if line.tag != tag:
                _allocate(line, tag)
            for sector in range(4):
                if mask >> sector & 1:
                    line.ready[sector] = max(line.ready[sector], 0)
            # It joins an earlier store to the same sectors that still waits for the port, where only a few lines fit.
            joins = not new and start < line.sent and count * port_cost <= card.port_slack
        if not joins:
            if not ins.bypass_l1:
                line.sent = max(start, sm.port_free)
            cost = card.write_request + sectors * (card.write_sector + card.write_partial * is_partial)
            done = _write_l2(card, sm, busy, start, port_cost, cost)
        share = card.evicted_share if word & tracing.EVICTED else array.write_share
        _write_back(card, sm, busy, share * new, array.fill_share, share * card.dram_write_least * array.fill_share)
    return done


@internal
def store_coalesced(ins: Record, machine: t.Machine, card: Record, sm_index: int, sectors: int, start: float) -> float:
    sm, done = machine.sms[sm_index], 0.0
    for first in range(0, sectors, 4):
        some = min(sectors - first, 4)
        cost = card.write_request + some * card.write_sector
        done = _write_l2(card, sm, machine.busy, start, some * card.port_sector, cost)
        _write_back(card, sm, machine.busy, some * ins.dram_share, 0.0, 0.0)
    return done


@internal
def update_lines(
    work: t.Work, machine: t.Machine, card: Record, sm_index: int, at: int, count: int, start: float
) -> float:
    """Return when an atomic's results are back."""
    sm, busy, done = machine.sms[sm_index], machine.busy, 0.0
    for index in range(at, at + count):
        word = int(work.words[index])
        sectors = count_ones(word >> tracing.SECTORS_SHIFT & 15)
        port_cost, cost = card.port_request, card.atomic_lane
        if not word & tracing.ONE_LANE:
            port_cost, cost = port_cost + sectors * card.port_sector, card.atomic_request + sectors * card.atomic_sector
        taken = _write_l2(card, sm, busy, start, port_cost, cost)
        turn = max(card.contended_lane, sectors * card.contended_sector)
        card.contended_free = max(card.contended_free, card.now) + turn
        busy[t.L2_ATOMIC] += turn
        sm.port_free = max(sm.port_free, card.contended_free - card.l2_slack)
        done = max(done, max(taken, card.contended_free) + card.atomic_latency)
        array = work.arrays[work.line_arrays[word & tracing.LINE_MASK] & ~t.SHARED_BY_BLOCKS]
        new = word >> tracing.NEW_SHIFT & 7
        if new and _drawn(card) < array.write_share:
            _write_back(card, sm, busy, new, 1.0, array.lone_read)
            done = max(done, card.dram_free + card.dram_latency)
    return done
