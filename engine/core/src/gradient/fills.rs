//! The gradients that a backward pass starts from.

use crate::schema::ZEROS;
use crate::{Sample, Schema, register};

/// Fills the gradient of a loss.
pub const ONES: &str = "OnesLike";

register!(schemas: [fill(ZEROS, 0), fill(ONES, 1)]);

fn fill(name: &str, value: i32) -> Schema {
    Schema::new(name, &format!("A tensor with {value} in every element, of the type and shape of the input."))
        .input("X", "Any tensor. Its values are not read.")
        .output("Y", "The filled tensor.")
        .lower(move |op| Ok(vec![op.input(0)?.full_like(value)]))
        .stops_gradient()
        .sample(|| Sample::new().floats(&[2, 3]))
}
