//! What each link is for, in a loop that can be differentiated.

use ritornello_core::{Result, bail, ensure};

use crate::layout::{Link, LoopLayout};

/// What a link stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The state of that index, as the step finds it.
    Previous(usize),
    /// The state of that index, as the step leaves it.
    Next(usize),
    /// A row of the input of that index.
    Row(usize),
    /// A row of a blob that is not an input, and so cannot have a gradient.
    Unlisted,
}

/// The role of each link. Fails unless steps affect each other only by the next value of a state.
pub fn of_links(layout: &LoopLayout) -> Result<Vec<Role>> {
    let is_linked =
        |name: &str| name == layout.timestep || layout.links.iter().any(|link| link.internal == name);
    for name in layout.step_net.free_inputs() {
        ensure!(
            is_linked(name) || !layout.step_net.writes(name),
            "a gradient cannot follow {name:?}, which steps pass on without a link; make it a state"
        );
    }
    layout.links.iter().map(|link| role(layout, link)).collect()
}

fn role(layout: &LoopLayout, link: &Link) -> Result<Role> {
    let Link { internal, external, offset, window } = link;
    ensure!(*window == 1, "a gradient needs windows of 1, but the link {internal:?} has {window}");
    let is_written = layout.step_net.writes(internal);
    let others = || layout.links.iter().filter(|other| !std::ptr::eq(*other, link));
    ensure!(others().all(|other| other.internal != *internal), "{internal:?} is in link_internal twice");
    let is_sibling = |other: &Link| {
        other.external == *external && (other.offset == *offset || layout.state_of(external).is_none())
    };
    ensure!(
        !is_written || !others().any(is_sibling),
        "a gradient cannot follow the step's write to {internal:?}, which another link to {external:?} sees"
    );
    Ok(match (layout.state_of(external), offset) {
        (None, _) => layout.input_of(external).map_or(Role::Unlisted, Role::Row),
        (Some(state), 0) if !is_written => Role::Previous(state),
        (Some(state), 1) => Role::Next(state),
        (Some(_), _) => bail!(
            "a gradient needs each state read at link_offset 0 and written at 1, but the step {} {internal:?} at {offset}",
            if is_written { "writes" } else { "reads" }
        ),
    })
}
