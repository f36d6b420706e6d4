//! A condition in the language of rules, by which an observer chooses its events.

use std::time::Duration;

use cel::Deadline;
use hookwire_sdk::{
    Event, Result,
    proto::{catalogue::Catalogue, names},
};

use super::{
    call::{Call, Surroundings, Unevaluable},
    condition::Condition,
    language::Language,
    launched_environment,
};

const TIME_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Filter {
    language: Language,
    condition: Condition,
    surroundings: Surroundings,
}

impl Filter {
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        let language = Language::for_observers();
        Ok(Self {
            condition: Condition::compile(source, &language)?,
            language,
            surroundings: Surroundings::new(launched_environment()),
        })
    }

    /// Describes each test in the condition that can never succeed.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let inspection = self.condition.inspection();
        let mut warnings = inspection.warnings.clone();
        let known = &Catalogue::bundled().hooks;
        for hook in &inspection.hooks {
            if names::is_valid(hook) && !known.contains_key(hook) {
                warnings.push(names::unknown(
                    "hook",
                    hook,
                    known.keys().map(String::as_str),
                ));
            }
        }
        warnings
    }

    /// Whether the condition holds. Show it every event, so that it learns who began each turn.
    pub(crate) fn matches(&self, event: &Event) -> Result<bool> {
        if event.hook == crate::origin::TURN_START {
            self.surroundings.origins.remember(event);
        }
        let deadline = Deadline::after(TIME_LIMIT);
        let mut call = Call::new(event, self.language.new_scope(), &self.surroundings)?;
        call.scope.set_interrupt(&deadline);
        match self.condition.holds(&mut call) {
            Ok(holds) => Ok(holds),
            // A call that is too large or too deep to read must not escape notice by that.
            Err(Unevaluable::Call(_)) => Ok(true),
            Err(Unevaluable::Rule(why)) => Err(why.into()),
        }
    }
}
