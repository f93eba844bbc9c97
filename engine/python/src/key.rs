//! What a call is compared with earlier calls by.

use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::dlpack::{Description, inspect};

/// No type of device in DLPack.
const TEXT: usize = 0;
/// No size of an axis.
const BATCH: usize = usize::MAX;

/// Words that are equal only for calls that are alike. A layout or a text has its own length near its start, so none
/// runs into the next.
#[derive(Default)]
pub struct Key(SmallVec<[usize; 64]>);

impl Key {
    pub fn of_layout(value: &Bound<'_, PyAny>) -> Self {
        let mut key = Self::default();
        key.add_batched(value, 0, BATCH);
        key
    }

    pub fn words(&self) -> &[usize] {
        &self.0
    }

    pub fn add(&mut self, word: impl Into<usize>) {
        self.0.push(word.into());
    }

    /// Adds a list that may be followed by another.
    pub fn add_list(&mut self, words: &[usize]) {
        self.0.push(words.len());
        self.0.extend_from_slice(words);
    }

    /// Adds a tensor's device, type and shape, but for some leading axes. If the next has size `batch`, it adds only
    /// that fact. Any other value gets words that no tensor has.
    pub fn add_batched(&mut self, value: &Bound<'_, PyAny>, skipped_axes: usize, batch: usize) {
        let sizes = |shape: &[i64]| {
            let mut sizes: SmallVec<[usize; 8]> =
                shape.iter().skip(skipped_axes).map(|&x| x as usize).collect();
            sizes.iter_mut().take(1).filter(|size| **size == batch).for_each(|size| *size = BATCH);
            sizes
        };
        let described = inspect(value, |description| {
            let Description { device_type, device_index, rank, element, .. } = *description;
            self.0.extend([device_type, rank, device_index, element.into()].map(|word| word as usize));
            self.0.extend(sizes(description.shape()));
        });
        if described.is_none() {
            let shape = value.getattr("shape").and_then(|shape| shape.extract::<Vec<i64>>()).ok();
            let [dtype, device] = ["dtype", "device"].map(|name| value.getattr(name).ok());
            let shape = shape.map(|shape| (shape.len(), sizes(&shape)));
            let text = format!("{:?} {shape:?} {dtype:?} {device:?}", value.get_type());
            self.0.extend([TEXT, text.len()].into_iter().chain(text.bytes().map(usize::from)));
        }
    }
}
