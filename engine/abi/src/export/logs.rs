//! A library has its own `tracing` and its own panic hook. Both are pointed at the engine's log.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::{Event, Level};

use crate::{OnEvent, convert, sys};

pub fn forward(log: unsafe extern "C" fn(i32, sys::Text)) {
    let subscriber = OnEvent(Level::TRACE, move |event: &Event<'_>| send(log, event));
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        // The panic itself becomes an error, so only its place in the source is left to tell.
        std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
    }
}

fn send(log: unsafe extern "C" fn(i32, sys::Text), event: &Event<'_>) {
    let level = match *event.metadata().level() {
        Level::ERROR => sys::ERROR,
        Level::WARN => sys::WARN,
        Level::INFO => sys::INFO,
        Level::DEBUG => sys::DEBUG,
        Level::TRACE => sys::TRACE,
    };
    let mut line = String::new();
    event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
        "message" => line += &format!(" {value:?}"),
        name => line += &format!(" {name}={value:?}"),
    });
    // SAFETY: the header lets `log` be kept, and the message is a C string.
    unsafe { log(level, convert::c_message(line.trim_start()).as_ptr()) };
}
