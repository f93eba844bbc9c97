//! The launches for a matrix state.

use ritornello_ir::kernel::chunked::{
    ALIGNMENT, CHUNK, Chunked, RightReads, SPAN, Stage, factor_bytes, record_bytes, span_bytes,
};
use ritornello_ir::kernel::{Instruction, View};
use ritornello_ir::{DType, Layout};

use super::linear::{depends_on, with_linear_parts};
use super::source::Source;
use crate::kernels::{Call, Plan, SCRATCH};
use crate::{Limits, Schedule};

const HEADERS: [&str; 2] = [include_str!("matrix.cuh"), include_str!("patch.cuh")];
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

/// The launch that prepares all chunks, and then those that carry the state through them.
pub fn recurrence(work: &Chunked, limits: &Limits) -> Plan {
    let (keys, values) = (&work.keys, &work.values);
    let summarised =
        with_linear_parts(values).filter(|linear| is_alike_in_all_channels(linear, values.results.len()));
    let (spans, blocks) = (keys.spans(), keys.groups() * values.tiles().div_ceil(WARPS));
    let segments = summarised
        .as_ref()
        .map_or((spans, 1), |_| super::segments(spans, LEAST_SEGMENT_SPANS, blocks, limits));
    let summary_bytes = factor_bytes(work.parts) * keys.tiles() * (keys.tiles() + values.tiles());
    let mut calls = vec![prepare(work)];
    calls.extend(
        summarised.filter(|_| segments.1 > 1).map(|linear| recur(work, Some(&linear), segments, limits)),
    );
    calls.push(recur(work, None, segments, limits));
    let scratch_bytes = keys.groups() * (segments.1 - 1) * summary_bytes;
    Plan { method: Schedule::Chunked.name(), calls, scratch_bytes }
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
    let (mut source, shape) = (Source::new(), &keys.map.formula.shape);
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

/// What the kernels that share records have.
fn with_records(work: &Chunked) -> Source {
    let mut source = source(&work.keys, &work.values, work.reverse, work.parts);
    source.constant("PROBES", work.values.given.len());
    source.constant("WRITES", work.values.results.len());
    source.parameters.pointer("records", &work.records, 1);
    source
}

fn prepare(work: &Chunked) -> Call {
    /// The registers that a thread may fill with loads.
    const MOST_WORDS: usize = 64;
    let (mut source, keys) = (with_records(work), &work.keys);
    source.stage("Keys", keys, ROW_LANES, work.parts == 1);
    let words = 2 * loaded_words(keys, ROW_LANES);
    let fits = |&tiles: &usize| keys.tiles().is_multiple_of(tiles) && tiles * words <= MOST_WORDS;
    source.constant("TILES_AT_ONCE", (2..=4).rfind(fits).unwrap_or(1));
    source.constant("WARPS", WARPS);
    let call = source.call("prepare", &[&HEADERS[..], &[RECORD, include_str!("prepare.cu")]].concat());
    Call {
        blocks: [(keys.groups() * keys.spans() * SPAN / CHUNK).div_ceil(WARPS); 2],
        threads: 32 * WARPS,
        ..call
    }
}

/// The launch that runs each segment, or given the values with their linear parts, that summarises all but the last.
fn recur(
    work: &Chunked,
    summarised: Option<&Stage>,
    (spans, segments): (usize, usize),
    limits: &Limits,
) -> Call {
    let (mut source, Chunked { keys, values, parts, .. }) = (with_records(work), work);
    let tiles = values.tiles() + summarised.map_or(0, |_| keys.tiles());
    let blocks = tiles.div_ceil(WARPS);
    let record = record_bytes(*parts, keys.tiles(), values.results.len(), values.given.len());
    let depth = (FETCHED_BYTES / record).clamp(3, MOST_RECORDS).min(limits.shared_bytes_per_block / record);
    let feeds_back = depends_on(values, &values.results, |register, _| values.given.contains(&register));
    source.stage("State", &work.state, ROW_LANES, false);
    source.stage("Values", summarised.unwrap_or(values), COLUMN_LANES, *parts == 1);
    source.constant("WARPS", tiles.div_ceil(blocks));
    source.constant("DEPTH", depth);
    source.constant("FEEDS_BACK", feeds_back);
    source.constant("SUMMARISES", summarised.is_some());
    source.constant("JOINS", summarised.is_none() && segments > 1);
    source.constant("CHECKPOINTS", summarised.is_none() && work.checkpoints.is_some());
    source.parameters.pointer("checkpoints", work.checkpoints.as_ref().unwrap_or(&work.records), 1);
    source.parameters.pointer("summaries", &scratch(), 1);
    source.parameters.number("segment_chunks", spans * SPAN / CHUNK);
    source.parameters.number("segments", segments);
    Call {
        blocks: [keys.groups() * blocks; 2],
        layers: segments - usize::from(summarised.is_some()),
        threads: 32 * tiles.div_ceil(blocks),
        shared_bytes: depth * record,
        ..source.call("recur", &[&HEADERS[..], &[RECORD, include_str!("recur.cu")]].concat())
    }
}

/// The one launch of right reads.
pub fn right_reads(work: &RightReads) -> Plan {
    let RightReads { reverse, parts, writes, ref keys, ref values, ref checkpoints } = *work;
    let mut source = source(keys, values, reverse, parts);
    source.stage("Keys", keys, COLUMN_LANES, parts == 1);
    source.stage("Values", values, ROW_LANES, parts == 1);
    source.constant("WARPS", WARPS);
    source.constant("BLOCKS_AT_ONCE", if parts == 1 && writes[0] + writes[1] <= 3 { 3 } else { 2 });
    source.constant("FIRST_WRITES", writes[0]);
    source.constant("SECOND_WRITES", writes[1]);
    source.parameters.pointer("first", &checkpoints[0], 1);
    source.parameters.pointer("second", &checkpoints[1], 1);
    let call = Call {
        blocks: [keys.groups() * keys.spans(); 2],
        threads: 32 * WARPS,
        shared_bytes: span_bytes(parts, values.tiles(), writes),
        ..source.call("right_reads", &[&HEADERS[..], &[include_str!("right_reads.cu")]].concat())
    };
    Plan { method: Schedule::Chunked.name(), ..call.into() }
}

/// The registers that one step's loads fill.
pub(super) fn loaded_words(stage: &Stage, lanes: usize) -> usize {
    let bytes =
        |view: &View| view.dtype.size() * if view.layout.strides.last() == Some(&0) { 1 } else { lanes };
    stage.map.formula.loads().map(|view| bytes(view).div_ceil(size_of::<u32>())).sum()
}

pub(super) fn scratch() -> View {
    View { buffer: SCRATCH, dtype: DType::U8, layout: Layout::contiguous(&[]) }
}
