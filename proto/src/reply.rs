//! Which replies are legal. The broker and the SDK's test harness judge by the same rules.

use crate::{
    catalogue::{Hook, Transform},
    failure::{Cause, Failure},
    json,
    v1::{Call, Outcome, Reply, Verdict},
    wire,
};

/// A failure keeps at most this much of a plugin's error message.
const MAX_ERROR_BYTES: usize = 1024;

impl Reply {
    /// Returns the verdict of a legal reply, or else the failure that the reply counts as.
    ///
    /// The reply answers a call on `hook` with these `powers`, which was made while the hook's
    /// field held the JSON text `current`.
    pub fn judge(
        &self,
        hook: &Hook,
        powers: &Call,
        current: Option<&[u8]>,
    ) -> Result<Verdict, Failure> {
        let verdict = match self.outcome() {
            Outcome::Unspecified => {
                return Err(Cause::IllegalReply.with("its outcome is unset or unknown"));
            }
            Outcome::Error => {
                let message = wire::cut(self.message.clone(), MAX_ERROR_BYTES);
                return Err(Cause::Error.with(message));
            }
            Outcome::Retry => {
                return Err(Cause::IllegalReply.with("only an observed event can be retried"));
            }
            Outcome::Ask if !powers.may_ask => return Err(missing_power("ask")),
            Outcome::Block if !powers.may_block => return Err(missing_power("block")),
            Outcome::Allow => Verdict::Allow,
            Outcome::Ask => Verdict::Ask,
            Outcome::Block => Verdict::Block,
        };

        if !self.context().is_empty() && !powers.may_add_context {
            return Err(missing_power("add context"));
        }
        if let Some(value) = &self.value {
            if !powers.may_transform {
                return Err(missing_power("change the value"));
            }
            check_replacement(value, hook, current)?;
        }
        Ok(verdict)
    }
}

fn missing_power(power: &str) -> Failure {
    Cause::IllegalReply.with(format_args!("it may not {power} here"))
}

/// Checks that `value` is JSON that can be read in only one way, and of the same type as the
/// value that it replaces.
fn check_replacement(value: &[u8], hook: &Hook, current: Option<&[u8]>) -> Result<(), Failure> {
    if let Err(invalid) = json::check_strictly(value) {
        return Err(Cause::IllegalReply.with(format_args!("its value {invalid}")));
    }

    // A field that is absent or null has the type that the catalogue gives it.
    let wanted = match json::type_of(current.unwrap_or_default()) {
        "null" if hook.transform == Some(Transform::Object) => json::type_of(b"{}"),
        "null" => json::type_of(b"\"\""),
        present => present,
    };
    let actual = json::type_of(value);
    if actual != wanted {
        return Err(Cause::IllegalReply.with(format_args!("its value is {actual}, not {wanted}")));
    }
    Ok(())
}
