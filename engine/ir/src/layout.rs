//! Where the elements of a tensor lie in a flat buffer.

use smallvec::SmallVec;

use crate::Shape;

/// Maps the index `[i, j, ..]` to element `offset + i * strides[0] + j * strides[1] + ..` of a buffer.
///
/// A stride may be zero (a broadcast) or negative (a reversal). An axis of size 1 has stride 0.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Layout {
    pub offset: usize,
    pub shape: Shape,
    pub strides: SmallVec<[isize; 6]>,
}

impl Layout {
    /// Row-major order from the start of the buffer.
    pub fn contiguous(shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize);
        Self::new(0, shape.iter().copied().zip(strides))
    }

    /// A layout from the size and stride of each axis.
    pub fn new(offset: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let (shape, strides) =
            axes.into_iter().map(|(size, stride)| (size, if size == 1 { 0 } else { stride })).unzip();
        Self { offset, shape, strides }
    }

    /// The size and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.strides == Self::contiguous(&self.shape).strides
    }

    /// The place in the buffer of the element that is number `index` in row-major order.
    pub fn position(&self, mut index: usize) -> usize {
        self.axes().rev().fold(self.offset, |position, (size, stride)| {
            let along = index % size;
            index /= size;
            position.wrapping_add_signed(along as isize * stride)
        })
    }

    /// Cuts each broadcast axis down to one position.
    #[must_use]
    pub fn without_repeats(&self) -> Self {
        Self::new(self.offset, self.axes().map(|(size, stride)| (if stride == 0 { 1 } else { size }, stride)))
    }

    /// Axis `i` of the result is axis `order[i]` of this layout.
    #[must_use]
    pub fn permute(&self, order: &[usize]) -> Self {
        Self::new(self.offset, order.iter().map(|&axis| (self.shape[axis], self.strides[axis])))
    }

    /// Stretches the axes of size 1 to `shape`, which has the same rank.
    #[must_use]
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        Self::new(self.offset, shape.iter().copied().zip(self.strides.iter().copied()))
    }

    /// Keeps `count` positions of one axis: `start`, `start + step`, and so on.
    #[must_use]
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        let mut axes: SmallVec<[_; 6]> = self.axes().collect();
        axes[axis] = (count, self.strides[axis] * step);
        Self::new(offset, axes)
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut old = self.axes().rev().filter(|&(size, _)| size != 1);
        // The part of the old axes that the new ones have not yet taken, as one evenly spaced run.
        let (mut left, mut stride) = (1, 0);
        let mut axes = SmallVec::<[_; 6]>::new();
        for &size in shape.iter().rev() {
            while left % size != 0 {
                let (outer_size, outer_stride) = old.next()?;
                if left == 1 {
                    stride = outer_stride;
                } else if outer_stride != stride * left as isize {
                    return None;
                }
                left *= outer_size;
            }
            axes.push((size, stride));
            left /= size;
            stride *= size as isize;
        }
        Some(Self::new(self.offset, axes.into_iter().rev()))
    }

    /// Takes this layout's positions as row-major indices into `view`, if strides can express the result.
    pub fn through(&self, view: &Self) -> Option<Self> {
        // From the innermost, each evenly spaced run of the view's axes: its unit in indices, its size and its stride.
        let (mut runs, mut unit) = (SmallVec::<[(isize, isize, isize); 6]>::new(), 1);
        for (size, stride) in view.axes().rev().filter(|&(size, _)| size != 1) {
            match runs.last_mut() {
                Some((_, inner, step)) if stride == *inner * *step => *inner *= size as isize,
                _ => runs.push((unit, size as isize, stride)),
            }
            unit *= size as isize;
        }
        let first = |&(unit, size, _): &(isize, isize, isize)| [self.offset as isize / unit % size; 2];
        let mut reached: SmallVec<[[isize; 2]; 6]> = runs.iter().map(first).collect();
        let axis = |(size, stride): (usize, isize)| {
            let Some(run) = runs.iter().rposition(|&(unit, ..)| unit <= stride.abs()) else {
                return Some((size, 0));
            };
            let ((unit, length, step), reached) = (runs[run], &mut reached[run]);
            reached[usize::from(stride > 0)] += (size as isize - 1) * (stride / unit);
            (stride % unit == 0 && reached[0] >= 0 && reached[1] < length)
                .then_some((size, stride / unit * step))
        };
        Some(Self::new(view.position(self.offset), self.axes().map(axis).collect::<Option<Vec<_>>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::Layout;

    fn positions(layout: &Layout) -> Vec<usize> {
        (0..layout.count()).map(|index| layout.position(index)).collect()
    }

    #[test]
    fn a_reshape_keeps_the_order_of_elements() {
        let columns = Layout::contiguous(&[4, 3, 10]).slice(2, 2, 6, 1);
        for shape in [&[12, 6][..], &[2, 6, 1, 2, 3], &[6, 2, 6]] {
            assert_eq!(positions(&columns.reshape(shape).unwrap()), positions(&columns));
        }
        assert_eq!(columns.reshape(&[4, 18]), None);
    }

    #[test]
    fn broadcast_axes_merge_only_with_each_other() {
        let rows = Layout::contiguous(&[1, 1, 5]).broadcast(&[2, 3, 5]);
        assert_eq!(rows.reshape(&[6, 5]).unwrap().strides[..], [0, 1]);
        assert_eq!(rows.reshape(&[2, 15]), None);
    }

    #[test]
    fn a_layout_is_seen_through_a_view_unless_it_crosses_a_gap() {
        let view = Layout::contiguous(&[4, 3, 10]).slice(2, 2, 6, 1).permute(&[1, 0, 2]);
        let outer = Layout::contiguous(&[3, 4, 2, 3]).slice(1, 3, 2, -2).permute(&[3, 1, 0, 2]);
        let expected: Vec<_> = positions(&outer).into_iter().map(|index| view.position(index)).collect();
        assert_eq!(positions(&outer.through(&view).unwrap()), expected);
        assert_eq!(Layout::contiguous(&[6, 12]).through(&view), None);
    }

    #[test]
    fn a_negative_step_walks_backward() {
        assert_eq!(positions(&Layout::contiguous(&[3, 2]).slice(0, 2, 3, -1)), [4, 5, 2, 3, 0, 1]);
    }
}
