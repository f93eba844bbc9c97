//! `rito explain`.

use ritornello::{Result, files};
use ritornello_formats::graphviz;

use crate::arguments::NetArguments;
use crate::forms::Form;
use crate::terminal;

/// Run a net once, and show how each loop and operator ran
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A blob to compute, in place of the net's own outputs. May repeat
    #[arg(long, value_name = "BLOB")]
    fetch: Vec<String>,

    /// Prints JSON
    #[arg(long, group = "form")]
    json: bool,

    /// Prints each operator's workspace, tape, mask and random-state bytes instead, without running the net
    #[arg(long, conflicts_with_all = ["show", "source", "dot"])]
    sizes: bool,

    /// Prints one of the compiler's forms instead
    #[arg(long, value_name = "FORM", group = "form")]
    show: Option<Form>,

    /// The same as --show source
    #[arg(long, group = "form")]
    source: bool,

    /// Prints the net for Graphviz instead, without running it
    #[arg(long, group = "form")]
    dot: bool,

    #[command(flatten)]
    net: NetArguments,
}

const EXAMPLES: &str = "\
Examples:
  rito explain net.pb --init init_net.pb --input inputs.safetensors
  rito explain net.pb --input inputs.safetensors --show cell
  rito explain net.pb --input inputs.safetensors --sizes
  rito explain net.pb --dot | dot -Tsvg > net.svg";

impl Explain {
    pub fn run(&self) -> Result<()> {
        if self.dot {
            return terminal::print(graphviz::draw(&files::read_net(&self.net.path)?).trim_end());
        }
        self.net.traced(|| {
            let mut session = self.net.session(&self.fetch)?;
            if self.sizes {
                let sizes = session.sizes()?;
                return if self.json {
                    terminal::print_json(&sizes)
                } else {
                    sizes.iter().try_for_each(terminal::print)
                };
            }
            session.run()?;
            self.fetch.iter().try_for_each(|name| session.fetch(name).map(drop))?;
            match self.show.or(self.source.then_some(Form::Source)) {
                Some(form) => terminal::print(form.of(&session.instance_mut().report())?.trim_end()),
                None if self.json => terminal::print_json(&session.explain()),
                None => terminal::print(session.explain().to_string().trim_end()),
            }
        })
    }
}
