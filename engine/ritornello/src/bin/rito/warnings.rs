//! The warnings of the importer, operators and plugins, which are `tracing` events, on standard error.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use ritornello_abi::OnEvent;
use tracing::field::Field;
use tracing::{Event, Level};

use crate::terminal;

/// Reports every warning from now on.
pub fn start() {
    tracing::subscriber::set_global_default(OnEvent(Level::WARN, report)).expect("none is set yet");
}

/// Reports an event if it is a warning that has not come before, as in an earlier run.
pub fn report(event: &Event<'_>) {
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if *event.metadata().level() > Level::WARN {
        return;
    }
    event.record(&mut |field: &Field, value: &dyn Debug| {
        let (line, mut reported) =
            (format!("warning: {value:?}"), REPORTED.lock().unwrap_or_else(PoisonError::into_inner));
        if field.name() == "message" && reported.insert(line.clone()) {
            terminal::report(line);
        }
    });
}
