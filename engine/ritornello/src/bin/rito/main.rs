//! The `rito` command.

mod arguments;
mod chunks;
mod commands;
mod destinations;
mod forms;
mod inputs;
mod lengths;
mod summary;
mod terminal;
mod trace;
mod warnings;

use std::process::ExitCode;

use clap::Parser;

/// Runs any recurrent cell, forward and backward, as one fused loop on CPU and CUDA.
#[derive(Parser)]
#[command(name = "rito", version, after_help = EXAMPLES)]
struct Rito {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  rito run net.pb --init init_net.pb --input x=x.npy --output results.npz
  rito explain net.pb --input inputs.safetensors --device cuda
  rito doctor

Exit status: 0 for success, 1 for a bad file, net, input or device, and 2 for bad usage.";

fn main() -> ExitCode {
    match Rito::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
