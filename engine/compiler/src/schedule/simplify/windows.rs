//! Turns a product with gathered windows back into a convolution, for a device that has a kernel for one.
//!
//! A step is made of simple primitives, so its convolutions come as a lookup in a table of positions. It is the values
//! in that table that tell whether it is a sliding window.

use ritornello_ir::graph::{Op, Track, Window, rewrite};
use ritornello_ir::{Array, DType, Result, Value};

use crate::evaluate;

/// Equals of `results`. `known` gives the inputs whose values are known when compiling.
pub fn as_convolutions<'g>(
    results: &[Value<'g>],
    known: &dyn Fn(usize) -> Option<Array>,
) -> Result<Vec<Value<'g>>> {
    rewrite(results, |old, inputs| {
        let is_product = old.node().op == Op::MatMul && old.dtype() == DType::F32;
        match is_product.then(|| Lookup::of(inputs[0], inputs[1], known)).flatten() {
            Some(lookup) => lookup.convolved(inputs[1])?.reshape(&old.shape()),
            None => old.with_inputs(inputs),
        }
    })
}

/// The windows of some images, as the rows of a matrix.
struct Lookup<'g> {
    /// `[batch, height, width, channels]`.
    images: Value<'g>,
    tracks: [Track; 2],
    /// Whether the taps come in reverse, as they do in a convolution's gradient.
    is_flipped: bool,
}

impl<'g> Lookup<'g> {
    fn of(rows: Value<'g>, weights: Value<'g>, known: &dyn Fn(usize) -> Option<Array>) -> Option<Self> {
        let (gathered, depth) = (rows.base(), rows.size(-1).ok()?);
        let is_whole = rows.count() == gathered.count() && rows.layout_in_base()?.is_contiguous();
        let has_one_matrix = weights.count() == depth * weights.size(-1).ok()?;
        if gathered.node().op != Op::Gather || !is_whole || !has_one_matrix || rows.count() == 0 {
            return None;
        }
        let (table, indices) = (gathered.input(0), gathered.input(1));
        let [batch, pixels, channels] = table.shape()[..] else { return None };
        let taps = depth / channels;
        if taps < 2 || depth % channels != 0 || indices.count() % taps != 0 {
            return None;
        }
        let indices = evaluate(indices, known).ok()?;
        let place = |index: i64| usize::try_from(index).ok().filter(|&place| place < pixels);
        let mut places: Vec<_> = indices.scalars().map(|index| place(index.to_i64())).collect();
        [false, true].into_iter().find_map(|is_flipped| {
            if is_flipped {
                places.chunks_mut(taps).for_each(<[_]>::reverse);
            }
            let (width, tracks) = sliding(&places, pixels, taps)?;
            let images = table.reshape(&[batch, pixels / width, width, channels]).ok()?;
            Some(Self { images, tracks, is_flipped })
        })
    }

    /// The product with `[taps * channels, filters]` weights, with the filters last.
    fn convolved(&self, weights: Value<'g>) -> Result<Value<'g>> {
        let ([down, across], channels, filters) = (self.tracks, self.images.size(3)?, weights.size(-1)?);
        let taps = down.kernel * across.kernel;
        let mut weights = weights.reshape(&[taps, channels, filters])?;
        if self.is_flipped {
            weights = weights.strided_slice(0, taps - 1, taps, -1)?;
        }
        let weights =
            weights.reshape(&[down.kernel, across.kernel, channels, filters])?.permute(&[3, 2, 0, 1])?;
        Window(self.tracks.into()).convolve(self.images.move_axis(3, 1)?, weights)?.move_axis(1, 3)
    }
}

/// The width of the image and the tracks of a window that reads these `[windows, taps]` places, if any does.
fn sliding(places: &[Option<usize>], pixels: usize, taps: usize) -> Option<(usize, [Track; 2])> {
    let windows = places.len() / taps;
    let [widths, counts, kernels] =
        [pixels, windows, taps].map(|size| Vec::from_iter((1..=size).rev().filter(|x| size % x == 0)));
    let fitted = |width: usize, count: usize, kernel: usize| {
        // Along each axis, the window and the tap of an entry.
        let split = |entry: usize| {
            let (window, tap) = (entry / taps, entry % taps);
            [[window / count, tap / kernel], [window % count, tap % kernel]]
        };
        let reads = places.iter().enumerate().filter_map(|(entry, place)| Some((split(entry), (*place)?)));
        let down = reads.clone().map(|([down, _], place)| (down, place / width));
        let across = reads.map(|([_, across], place)| (across, place % width));
        let down = track(down, pixels / width, windows / count, taps / kernel)?;
        let across = track(across, width, count, kernel)?;
        let reads = |track: Track, [window, tap]: [usize; 2], size: usize| {
            (window * track.stride + tap * track.dilation)
                .checked_sub(track.pads[0])
                .filter(|&place| place < size)
        };
        let agrees = places.iter().enumerate().all(|(entry, &place)| {
            let [row, column] = split(entry);
            place
                == reads(down, row, pixels / width)
                    .zip(reads(across, column, width))
                    .map(|(y, x)| y * width + x)
        });
        agrees.then_some((width, [down, across]))
    };
    let with_width = |&width| {
        counts.iter().find_map(|&count| kernels.iter().find_map(|&kernel| fitted(width, count, kernel)))
    };
    widths.iter().find_map(with_width)
}

/// The track that the first few reads along an axis suggest. Each is a window, a tap and a place.
fn track(
    reads: impl Iterator<Item = ([usize; 2], usize)> + Clone,
    size: usize,
    count: usize,
    kernel: usize,
) -> Option<Track> {
    let ([window, tap], start) = reads.clone().next()?;
    let slope = |rise: Option<usize>, run: usize| rise.map(|rise| rise / run).filter(|&slope| slope > 0);
    let mut neighbours = reads.clone().zip(reads.clone().skip(1)).take_while(|_| kernel > 1);
    let dilation = match neighbours.find(|((a, _), (b, _))| a[0] == b[0] && a[1] < b[1]) {
        Some(((a, from), (b, to))) => slope(to.checked_sub(from), b[1] - a[1])?,
        None => 1,
    };
    let stride = match reads.take_while(|_| count > 1).find(|(at, _)| at[0] > window) {
        Some((at, to)) => slope((to + tap * dilation).checked_sub(start + at[1] * dilation), at[0] - window)?,
        None => 1,
    };
    let before = (window * stride + tap * dilation).checked_sub(start)?;
    let track = Track { kernel, stride, dilation, pads: [before, 0], count };
    Some(Track { pads: [before, track.reach(count).saturating_sub(before + size)], ..track })
}

#[cfg(test)]
mod tests {
    use ritornello_ir::graph::Track;

    use super::sliding;

    #[test]
    fn a_table_is_a_window_only_if_every_entry_agrees() {
        // Of an image of 5 x 4, with a stride down it and a dilation across it.
        let place = |y: usize, x: usize| {
            (1..6).contains(&y).then_some(x).filter(|x| (2..6).contains(x)).map(|x| (y - 1) * 4 + x - 2)
        };
        let window =
            |window: usize| (0..6).map(move |tap| place(window / 6 * 2 + tap / 2, window % 6 + tap % 2 * 2));
        let mut places: Vec<_> = (0..18).flat_map(window).collect();
        let down = Track { kernel: 3, stride: 2, dilation: 1, pads: [1, 1], count: 3 };
        let across = Track { kernel: 2, stride: 1, dilation: 2, pads: [2, 2], count: 6 };
        assert_eq!(sliding(&places, 20, 6), Some((4, [down, across])));

        // Circular padding reads a pixel where zero padding has none.
        places[107] = Some(0);
        assert_eq!(sliding(&places, 20, 6), None);
    }
}
