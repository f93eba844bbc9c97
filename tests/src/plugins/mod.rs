//! Plugins: loading them, running them, and `rito check` and `rito ops`.

mod check;
mod examples;
mod header;
mod libraries;
mod loading;
mod ops;
mod rust;

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use ritornello_abi::OnEvent;
use tracing::field::Field;
use tracing::{Event, Level};

/// The level and message of each event that plugins log on this thread during `work`.
fn logs(work: impl FnOnce()) -> String {
    let lines = Arc::new(Mutex::new(String::new()));
    let shared = lines.clone();
    let record = move |event: &Event<'_>| {
        let (mut lines, level) = (shared.lock().unwrap(), event.metadata().level());
        if event.metadata().target() == "ritornello::plugin" {
            event.record(&mut |_: &Field, text: &dyn Debug| writeln!(lines, "{level} {text:?}").unwrap());
        }
    };
    // While there is only one subscriber, a thread without it can switch a call site off for all.
    let _second = tracing::Dispatch::new(OnEvent(Level::TRACE, record.clone()));
    tracing::subscriber::with_default(OnEvent(Level::TRACE, record), work);
    lines.lock().unwrap().clone()
}
