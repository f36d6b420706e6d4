//! Which replies are legal. The broker and the SDK's test harness judge by the same rules.

use crate::{
    Cause, Failure,
    catalogue::{Hook, Transform},
    json,
    v1::{Call, Outcome, Reply, Verdict},
    wire,
};

impl Reply {
    /// The verdict of a reply to a call on `hook` with these `powers`, made while the hook's field held `current`.
    pub fn judge(
        &self,
        hook: &Hook,
        powers: &Call,
        current: Option<&[u8]>,
    ) -> Result<Verdict, Failure> {
        let lacks =
            |power: &str| Err(Cause::IllegalReply.with(format_args!("it may not {power} here")));
        let verdict = match self.outcome() {
            Outcome::Unspecified => {
                return Err(Cause::IllegalReply.with("its outcome is unset or unknown"));
            }
            Outcome::Error => return Err(Cause::Error.with(wire::cut(self.message.clone(), 1024))),
            Outcome::Ask if !powers.may_ask => return lacks("ask"),
            Outcome::Block if !powers.may_block => return lacks("block"),
            Outcome::Allow => Verdict::Allow,
            Outcome::Ask => Verdict::Ask,
            Outcome::Block => Verdict::Block,
        };
        if !self.context().is_empty() && !powers.may_add_context {
            return lacks("add context");
        }
        let Some(value) = &self.value else {
            return Ok(verdict);
        };
        if !powers.may_transform {
            return lacks("change the value");
        }
        json::check(value)
            .map_err(|invalid| Cause::IllegalReply.with(format_args!("its value {invalid}")))?;
        let wanted = match json::type_of(current.unwrap_or_default()) {
            "null" if hook.transform == Some(Transform::Object) => json::type_of(b"{}"),
            "null" => json::type_of(b"\"\""),
            present => present,
        };
        match json::type_of(value) {
            actual if actual == wanted => Ok(verdict),
            actual => {
                Err(Cause::IllegalReply.with(format_args!("its value is {actual}, not {wanted}")))
            }
        }
    }
}
