//! Repeating a run on other memory, with no blob looked up and no guard checked.

use ritornello_ir::kernel::{Buffer, BufferIndex};

use super::Runner;
use super::guard::Guard;
use super::segment::Segment;
use crate::device::{Address, Place};
use crate::{Error, Result};

/// Which of a caller's blobs each input and output of a program is.
pub struct Shortcut(Vec<(BufferIndex, usize)>);

impl Runner {
    /// A shortcut for the last run, if that was one program which touched the memory of no other blobs, depended
    /// only on the types of these, and replaced none that it read.
    pub(crate) fn shortcut(&self, blobs: &[&str]) -> Option<Shortcut> {
        let ([(0, _)], true) = (&self.path[..], self.is_lowered()) else { return None };
        let Segment { guards, body: Ok(body) } = self.slots[0].segments.first()? else { return None };
        let position = |name: &str| blobs.iter().position(|&blob| blob == name);
        if guards.iter().any(|(name, guard)| position(name).is_some() && !matches!(guard, Guard::Tensor(_))) {
            return None;
        }
        let mut places = Vec::new();
        for (index, buffer) in body.compiled.program.buffers.iter().enumerate() {
            let name = match *buffer {
                Buffer::Input(input) => &guards[input].0,
                Buffer::Output(output) if body.outputs[output].is_read => return None,
                Buffer::Output(output) => &body.outputs[output].name,
                _ => continue,
            };
            places.push((index, position(name)?));
        }
        body.sizes.iter().all(|(name, _)| position(name).is_none()).then_some(Shortcut(places))
    }

    /// # Safety
    /// As for [`Instance::enqueue_by`](crate::Instance::enqueue_by).
    pub(crate) unsafe fn enqueue_by(&mut self, shortcut: &Shortcut, addresses: &[Address]) -> Result<()> {
        let Some(Segment { body: Ok(body), .. }) = self.slots[0].segments.first_mut() else {
            return Err(Error::invalid("the shortcut is not for the last run"));
        };
        let addresses = shortcut.0.iter().map(|&(buffer, blob)| (buffer, addresses[blob]));
        // SAFETY: the caller's promise.
        unsafe { body.compiled.launch_at(addresses) }?;
        if body.compiled.place() == Place::Cpu { body.compiled.check() } else { Ok(()) }
    }
}
