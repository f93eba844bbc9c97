//! `RecurrentNetwork` and its gradient.

use ritornello_core::{Arg, Schema, register};

use crate::fused;
use crate::layout::{Backward, LoopLayout};
use crate::{derive, samples};

register!(schemas: [forward(), backward()]);

fn forward() -> Schema {
    let doc = "Runs a step net once for each row of a sequence, carrying states from step to step. All steps \
               run for every sequence of the batch: it is the cell that masks those which have ended.";
    with_arguments(Schema::new("RecurrentNetwork", doc))
        .input("sequence", "`[T, B, ...]`, which fixes the number of steps and the batch size.")
        .more_inputs(
            "others",
            "Initial states (`[D]`, `[B, D]` or `[K, B, D]`), and what the step net reads.",
        )
        .more_outputs("aliases", "The blobs of `alias_dst`.")
        .output("tape", "What the gradient needs from each step. It is not a tensor.")
        .validate(|op| LoopLayout::of(op).map(drop))
        .gradient(derive::gradient)
        .sample(samples::forward)
        .lower(fused::forward)
}

fn backward() -> Schema {
    let doc = "Runs the backward step net of a `RecurrentNetwork` from the last step to the first. It has the \
               forward operator's arguments, and a string `<blob>.rename` for each blob that has another name here.";
    with_arguments(Schema::new("RecurrentNetworkGradient", doc))
        .more_inputs("output_gradients", "One for each of `outputs_with_grads`.")
        .input("sequence", "The first forward input.")
        .more_inputs("forward", "The other forward inputs, then the forward outputs.")
        .input("tape", "The last forward output.")
        .output("sequence_gradient", "The gradient of the sequence.")
        .more_outputs("gradients", "One for each of `param`, then one for each initial state.")
        .validate(|op| Backward::of_gradient(op).map(drop))
        .sample(samples::backward)
        .lower(fused::backward)
}

fn with_arguments(schema: Schema) -> Schema {
    let optional = [
        Arg::texts(
            "recurrent_states",
            "The state buffers, each of its initial rows and then a row for each step.",
        ),
        Arg::ints("initial_recurrent_state_ids", "For each state, the input that has its initial rows."),
        Arg::texts("link_internal", "For each link, the blob of the step net that is a view."),
        Arg::texts("link_external", "For each link, the sequence or state buffer behind the view."),
        Arg::ints("link_offset", "For each link, its first row at step 0."),
        Arg::ints("link_window", "For each link, its number of rows. The default is 1."),
        Arg::texts("alias_src", "For each output, the state buffer that it comes from."),
        Arg::texts("alias_dst", "The outputs."),
        Arg::ints("alias_offset", "For each output, its first row. A negative one counts from the end."),
        Arg::net("backward_step_net", "The gradient of the step net, which also sees that net's blobs."),
        Arg::texts("backward_link_internal", "As `link_internal`, for the backward step net."),
        Arg::texts("backward_link_external", "As `link_external`: `<state>_grad` or `<sequence>_grad`."),
        Arg::ints("backward_link_offset", "As `link_offset`, for the backward step net."),
        Arg::ints("param", "The forward inputs that get a gradient, beside the sequence and initial states."),
        Arg::texts(
            "param_grads",
            "For each of `param`, the blob of the backward step net to sum over the steps, or else the \
             external of a backward link, to fill row by row.",
        ),
        Arg::ints("outputs_with_grads", "The forward outputs that a gradient arrives at."),
        Arg::texts(
            "recompute_blobs_on_backward",
            "Blobs that the backward step net makes again, so none is kept.",
        ),
    ];
    let schema = schema
        .time_loop()
        .arg(Arg::net("step_net", "What runs at each step."))
        .arg(Arg::text("timestep", "The blob, `i32[1]`, that holds the step number.").default("timestep"));
    optional.into_iter().fold(schema, |schema, arg| schema.arg(arg.optional()))
}
