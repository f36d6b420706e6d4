//! Names a plugin's provisions for people.

use crate::v1::Provisions;

impl Provisions {
    /// Describes each provision, as in "tool search" or "command /cleanup".
    pub fn labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        self.clone().retain(|label| {
            labels.push(label.to_owned());
            true
        });
        labels
    }

    /// Keeps the provisions whose [label](Self::labels) `is_kept`. Two provisions that a host could
    /// not tell apart have the same label.
    pub fn retain(&mut self, mut is_kept: impl FnMut(&str) -> bool) {
        self.tools
            .retain(|tool| is_kept(&format!("tool {}", tool.name)));
        self.commands
            .retain(|command| is_kept(&format!("command /{}", command.name)));
        self.subcommands
            .retain(|command| is_kept(&format!("subcommand {}", command.name)));
        self.skills
            .retain(|skill| is_kept(&format!("skill {}:{}", self.host_name, skill.name)));
    }
}
