//! `RitoStream`.

use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, TryLockError};

use ritornello::{Error, Result, Stream};
use ritornello_abi::convert::{self, dtype_code};
use ritornello_abi::sys::{Status, Text};
use ritornello_core::ensure;
use ritornello_core::ir::{Shape, TensorType};

use crate::error::status;
use crate::model::{RitoModel, RitoPort};
use crate::pointers::{Out, create, free, required, slice, text};

/// Nothing ever waits for the mutex. It turns a call that meets another, or follows a panic, into an error.
struct RitoStream(Mutex<Open>);

struct Open {
    stream: Stream,
    /// What the port that was last described points to.
    shape: Vec<i64>,
}

impl From<Stream> for RitoStream {
    fn from(stream: Stream) -> Self {
        // With room for the axes that a shape holds without allocating.
        Self(Mutex::new(Open { stream, shape: Vec::with_capacity(Shape::new().inline_size()) }))
    }
}

#[repr(C)]
struct RitoCarry {
    output: Text,
    input: Text,
}

fn claim(stream: Option<&RitoStream>) -> Result<MutexGuard<'_, Open>> {
    required("stream", stream)?.0.try_lock().map_err(|obstacle| match obstacle {
        TryLockError::WouldBlock => Error::invalid("the stream is in use by another thread"),
        TryLockError::Poisoned(_) => Error::invalid("an earlier call on the stream panicked; open another"),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_stream_open(
    model: Option<&RitoModel>,
    carries: *const RitoCarry,
    carry_count: usize,
    stream: Out<'_, *mut RitoStream>,
) -> Status {
    create("stream", stream, || {
        // SAFETY: the header asks for `carry_count` carries, each of two C strings.
        let carries = unsafe {
            let names =
                |carry: &RitoCarry| Ok((text("carries", carry.output)?, text("carries", carry.input)?));
            slice("carries", carries, carry_count)?.iter().map(names).collect::<Result<Vec<_>>>()?
        };
        required("model", model)?.model.stream(carries).map(RitoStream::from)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rito_stream_copy(stream: Option<&RitoStream>, copy: Out<'_, *mut RitoStream>) -> Status {
    create("copy", copy, || claim(stream)?.stream.try_clone().map(RitoStream::from))
}

#[unsafe(no_mangle)]
extern "C" fn rito_stream_free(stream: Option<Box<RitoStream>>) {
    free(stream);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_stream_feed(
    stream: Option<&RitoStream>,
    name: Text,
    dtype: i32,
    shape: *const i64,
    rank: i32,
    data: *const u8,
    bytes: usize,
) -> Status {
    status(|| {
        let rank = convert::size(rank).map_err(|error| error.within("rank"))?;
        // SAFETY: the header asks for a C string, `rank` sizes and `bytes` bytes, which outlive this call.
        let (name, shape, data) =
            unsafe { (text("name", name)?, slice("shape", shape, rank)?, slice("data", data, bytes)?) };
        let shape = shape.iter().map(|&size| convert::size(size)).collect::<Result<Shape>>();
        let ty = TensorType::checked(convert::dtype(dtype)?, &shape.map_err(|error| error.within("shape"))?)?;
        let stream = &mut claim(stream)?.stream;
        stream.session().model().check_input(name, &ty)?;
        stream.session_mut().feed_bytes(name, &ty, data)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rito_stream_run(stream: Option<&RitoStream>) -> Status {
    status(|| claim(stream)?.stream.run())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_stream_fetch(
    stream: Option<&RitoStream>,
    name: Text,
    dtype: i32,
    data: Option<NonNull<u8>>,
    bytes: usize,
) -> Status {
    status(|| {
        // SAFETY: the header asks for a C string as the name, and null is refused.
        let name = unsafe { text("name", name) }?;
        let stream = &mut claim(stream)?.stream;
        let value = stream.session_mut().fetch_bytes(name, convert::dtype(dtype)?)?;
        ensure!(value.len() == bytes, "{name:?} takes {} bytes, but got room for {bytes}", value.len());
        if bytes > 0 {
            let data = required("data", data)?;
            // SAFETY: the caller has that much room, which is no memory of the stream's.
            unsafe { data.as_ptr().copy_from_nonoverlapping(value.as_ptr(), bytes) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_stream_describe(
    stream: Option<&RitoStream>,
    name: Text,
    port: Out<'_, RitoPort>,
) -> Status {
    status(|| {
        let Open { stream, shape } = &mut *claim(stream)?;
        // SAFETY: the header asks for a C string as the name, and null is refused.
        let tensor = stream.session().tensor(unsafe { text("name", name) }?)?;
        shape.clear();
        shape.extend(tensor.shape().iter().map(|&size| size as i64));
        let dtype = dtype_code(stream.session().fetched_type(tensor.dtype()));
        required("port", port)?.write(RitoPort {
            name,
            dtype,
            rank: shape.len() as i32,
            shape: shape.as_ptr(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rito_stream_reset(stream: Option<&RitoStream>) -> Status {
    status(|| claim(stream)?.stream.reset())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_stream_reset_row(
    stream: Option<&RitoStream>,
    input: Text,
    axis: usize,
    row: usize,
) -> Status {
    // SAFETY: the header asks for a C string as the name, and null is refused.
    status(|| claim(stream)?.stream.reset_row(unsafe { text("input", input) }?, axis, row))
}

#[unsafe(no_mangle)]
extern "C" fn rito_stream_warm(stream: Option<&RitoStream>) -> Status {
    status(|| claim(stream)?.stream.warm())
}
