//! Tests of the policy as a plugin. `crate::facts` tests what it makes of a command.

mod presets;
mod rules;
mod scale;
