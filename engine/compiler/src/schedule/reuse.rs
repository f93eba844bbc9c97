//! Puts temporaries in the memory of outputs that are written only later.
//!
//! In training, part of the tape then lies where the input's gradient will be.

use std::collections::BTreeSet;

use ritornello_ir::kernel::{Buffer, Work};

use super::buffers::Slot;

/// When a buffer is in use, by the index of the kernel.
#[derive(Clone, Copy)]
struct Stay {
    first: usize,
    last: usize,
    /// The size of its largest element, which is all the alignment that it has or needs.
    alignment: usize,
}

/// Gives each output the largest temporary that fits in it, and is done with before the output is first touched.
pub fn in_outputs<'a>(works: impl Iterator<Item = &'a Work>, slots: &mut [Slot]) {
    let mut stays: Vec<Option<Stay>> = vec![None; slots.len()];
    for (time, work) in works.enumerate() {
        for view in work.views() {
            let stay = stays[view.buffer].get_or_insert(Stay { first: time, last: time, alignment: 1 });
            (stay.last, stay.alignment) = (time, stay.alignment.max(view.dtype.size()));
        }
    }
    // At one time, outputs come before temporaries, which that kernel still uses.
    let mut events = Vec::new();
    for (buffer, stay) in stays.into_iter().enumerate() {
        match (&slots[buffer].buffer, stay) {
            (Buffer::Output(_), Some(stay)) => events.push((stay.first, false, buffer, stay.alignment)),
            (Buffer::Scratch(_), Some(stay)) => events.push((stay.last, true, buffer, stay.alignment)),
            _ => {}
        }
    }
    events.sort_unstable();
    let mut done = BTreeSet::new();
    for (_, is_temporary, buffer, alignment) in events {
        let bytes = slots[buffer].bytes;
        if is_temporary {
            done.insert((bytes, buffer, alignment));
        } else if let Some(&temporary) =
            done.range(..(bytes + 1, 0, 0)).rfind(|&&(.., needed)| needed <= alignment)
        {
            done.remove(&temporary);
            slots[temporary.1].buffer = slots[buffer].buffer.clone();
        }
    }
}
