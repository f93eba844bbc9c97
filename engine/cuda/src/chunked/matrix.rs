//! The launches for a matrix state.

use std::ops::Range;

use ritornello_ir::kernel::chunked::{
    ALIGNMENT, CHUNK, Chunked, RightReads, SPAN, Stage, factor_bytes, record_bytes, span_bytes,
};
use ritornello_ir::kernel::{Instruction, View};

use super::linear::{depends_on, with_linear_parts};
use super::source::{Source, scratch};
use crate::kernels::{Pass, Plan};
use crate::{Limits, Schedule};

const MATRIX: &str = include_str!("matrix.cuh");
const PATCH: &str = include_str!("patch.cuh");
const RECORD: &str = include_str!("record.cuh");
/// A multiprocessor has as many schedulers.
const WARPS: usize = 4;
/// The channels that a thread has of each step, where the steps are a matrix's rows and where they are its columns.
const ROW_LANES: usize = 4;
const COLUMN_LANES: usize = 2;
/// What a block keeps in flight to hide the latency of memory, and the most records that it holds for that.
const FETCHED_BYTES: usize = 64 << 10;
const MOST_RECORDS: usize = 8;
/// A shorter segment would take longer to join than to run.
const LEAST_SEGMENT_SPANS: usize = 8;
/// A shorter interval would not repay its launches, and more would save little more memory.
const LEAST_INTERVAL_SPANS: usize = 12;
const MOST_INTERVALS: usize = 8;

/// A recurrence, and what follows from the way that its values depend on its reads.
struct Recurrence<'a> {
    work: &'a Chunked,
    /// With their linear parts, if they are affine in the reads, and alike in all channels.
    affine: Option<Stage>,
    /// A bit for each value that depends on the reads.
    feedback: usize,
    /// The spans in each segment, and the number of those.
    segments: (usize, usize),
    /// The chunks in each interval.
    interval: usize,
}

/// For each interval of time, a launch that prepares its chunks, and then those that carry the state through them.
///
/// Records outweigh the inputs, so only two intervals have theirs at once.
pub fn recurrence(work: &Chunked, limits: &Limits) -> Plan {
    let (keys, values) = (&work.keys, &work.values);
    let affine =
        with_linear_parts(values).filter(|affine| is_alike_in_all_channels(affine, values.results.len()));
    let feeds_back = |result| depends_on(values, &[result], |register, _| values.given.contains(&register));
    let feedback = values.results.iter().rfold(0, |bits, &result| 2 * bits + usize::from(feeds_back(result)));
    let (spans, blocks) = (keys.spans(), keys.groups() * values.tiles().div_ceil(WARPS));
    let segments =
        affine.as_ref().map_or((spans, 1), |_| super::segments(spans, LEAST_SEGMENT_SPANS, blocks, limits));
    // Preparing one interval while another runs repays the launches only if a multiprocessor has room for both.
    let overlaps = segments.1 == 1 && blocks <= limits.multiprocessors;
    let intervals = if overlaps { (spans / LEAST_INTERVAL_SPANS).clamp(1, MOST_INTERVALS) } else { 1 };
    let (chunks, interval) = (spans * SPAN / CHUNK, spans.div_ceil(intervals) * SPAN / CHUNK);
    let (recurrence, mut calls) = (Recurrence { work, affine, feedback, segments, interval }, Vec::new());
    for interval in (0..chunks).step_by(interval).map(|first| first..chunks.min(first + interval)) {
        calls.push(recurrence.prepare(&interval, limits));
        calls.extend((segments.1 > 1).then(|| recurrence.recur(&interval, true, limits)));
        calls.push(recurrence.recur(&interval, false, limits));
    }
    let summary_bytes = factor_bytes(work.parts) * keys.tiles() * (keys.tiles() + values.tiles());
    let carried_bytes = blocks * WARPS * keys.tiles() * CHUNK * CHUNK * size_of::<f32>();
    let state_bytes =
        if intervals > 1 { carried_bytes } else { keys.groups() * (segments.1 - 1) * summary_bytes };
    Plan {
        method: Schedule::Chunked.name(),
        calls,
        scratch_bytes: recurrence.all_record_bytes() + state_bytes,
    }
}

/// Whether the results from `first` on are the same function of the reads in every channel.
fn is_alike_in_all_channels(stage: &Stage, first: usize) -> bool {
    !depends_on(stage, &stage.results[first..], |_, instruction| match instruction {
        Instruction::Load(View { layout, .. }) | Instruction::Position(layout) => {
            layout.strides.last() != Some(&0)
        }
        _ => false,
    })
}

/// What all three kernels have.
fn source(keys: &Stage, values: &Stage, reverse: bool, parts: usize) -> Source {
    // Factors of one part are rounded far more than any approximation is off.
    let (mut source, shape) = (Source::new(parts == 1), &keys.map.formula.shape);
    source.constant("DIRECTION", if reverse { -1 } else { 1 });
    let sizes = [
        ("PARTS", parts),
        ("RANK", shape.len()),
        ("KEY_TILES", keys.tiles()),
        ("VALUE_TILES", values.tiles()),
    ];
    sizes.into_iter().chain([("ALIGNMENT", ALIGNMENT)]).for_each(|(name, size)| source.constant(name, size));
    source
        .parameters
        .divisors("extents", &Vec::from_iter(shape[1..shape.len() - 1].iter().map(|&size| [size; 2])));
    source.parameters.divisors("groups", &[[keys.groups(); 2]]);
    source.parameters.number("chunks", keys.spans() * SPAN / CHUNK);
    source
}

impl Recurrence<'_> {
    /// The number of values that an inverse gives.
    fn inverted(&self) -> usize {
        self.affine.as_ref().map_or(0, |_| self.feedback.count_ones() as usize)
    }

    fn record_bytes(&self) -> usize {
        let Chunked { parts, ref keys, ref values, .. } = *self.work;
        record_bytes(parts, keys.tiles(), [values.results.len(), values.given.len()], self.inverted())
    }

    /// The scratch starts with the records, and the states follow.
    fn all_record_bytes(&self) -> usize {
        let keys = &self.work.keys;
        (2 * self.interval).min(keys.spans() * SPAN / CHUNK) * keys.groups() * self.record_bytes()
    }

    fn source(&self, interval: &Range<usize>) -> Source {
        let Chunked { reverse, parts, ref keys, ref values, .. } = *self.work;
        let mut source = source(keys, values, reverse, parts);
        source.stage("Values", self.affine.as_ref().unwrap_or(values), COLUMN_LANES);
        source.constant("PROBES", values.given.len());
        source.constant("WRITES", values.results.len());
        source.constant("FEEDBACK", self.feedback);
        source.constant("INVERTED", self.inverted());
        let earlier = interval.start % (2 * self.interval) * keys.groups();
        source.parameters.pointer("records", &scratch(earlier * self.record_bytes()), 1);
        source.parameters.number("first_chunk", interval.start);
        source.parameters.number("end_chunk", interval.end);
        source
    }

    fn prepare(&self, interval: &Range<usize>, limits: &Limits) -> Pass {
        let (mut source, keys) = (self.source(interval), &self.work.keys);
        source.stage("Keys", keys, ROW_LANES);
        source.constant("WARPS", WARPS);
        Pass {
            blocks: [(keys.groups() * interval.len()).div_ceil(WARPS) + 1; 2],
            threads: 32 * WARPS,
            is_early: interval.start > 0 && limits.early_launches,
            ..source.call("prepare", &[MATRIX, PATCH, RECORD, include_str!("prepare.cu")])
        }
    }

    /// The launch that runs each segment, or the one that summarises all but the last.
    fn recur(&self, interval: &Range<usize>, summarises: bool, limits: &Limits) -> Pass {
        let (Chunked { state, keys, values, checkpoints, .. }, (spans, segments)) =
            (self.work, self.segments);
        let tiles = values.tiles() + if summarises { keys.tiles() } else { 0 };
        let (blocks, record) = (tiles.div_ceil(WARPS), self.record_bytes());
        let depth =
            (FETCHED_BYTES / record).clamp(4, MOST_RECORDS).min(limits.shared_bytes_per_block / record);
        let (mut source, states) = (self.source(interval), scratch(self.all_record_bytes()));
        source.stage("State", state, ROW_LANES);
        source.constant("WARPS", tiles.div_ceil(blocks));
        source.constant("DEPTH", depth);
        source.constant("SUMMARISES", summarises);
        source.constant("JOINS", !summarises && segments > 1);
        source.constant("CHECKPOINTS", !summarises && checkpoints.is_some());
        source.parameters.pointer("checkpoints", checkpoints.as_ref().unwrap_or(&states), 1);
        source.parameters.pointer("states", &states, 1);
        source.parameters.number("segment_chunks", spans * SPAN / CHUNK);
        source.parameters.number("segments", segments);
        Pass {
            blocks: [keys.groups() * blocks; 2],
            layers: segments - usize::from(summarises),
            threads: 32 * tiles.div_ceil(blocks),
            shared_bytes: depth * record,
            ..source.call("recur", &[MATRIX, PATCH, RECORD, include_str!("recur.cu")])
        }
    }
}

/// The one launch of right reads.
pub fn right_reads(work: &RightReads) -> Plan {
    let RightReads { reverse, parts, writes, ref keys, ref values, ref checkpoints } = *work;
    let mut source = source(keys, values, reverse, parts);
    source.stage("Keys", keys, COLUMN_LANES);
    source.stage("Values", values, ROW_LANES);
    source.constant("WARPS", WARPS);
    // As many as a multiprocessor has registers for.
    let blocks_at_once = if parts == 1 && writes[0] + writes[1] <= 3 { 3 } else { 2 };
    source.constant("BLOCKS_AT_ONCE", blocks_at_once);
    source.constant("FIRST_WRITES", writes[0]);
    source.constant("SECOND_WRITES", writes[1]);
    source.parameters.pointer("first", &checkpoints[0], 1);
    source.parameters.pointer("second", &checkpoints[1], 1);
    let call = Pass {
        blocks: [keys.groups() * keys.spans(); 2],
        threads: 32 * WARPS,
        shared_bytes: span_bytes(parts, values.tiles(), writes),
        ..source.call("right_reads", &[MATRIX, PATCH, include_str!("right_reads.cu")])
    };
    Plan { method: Schedule::Chunked.name(), ..call.into() }
}
