//! Compiles the plugin's `config` into one list of rules, and says what those rules need.

use std::collections::BTreeSet;

use hookwire_sdk::proto::names;
use serde::Deserialize;
use serde_json::Value;

use super::{
    language::Language,
    presets::{PRESETS, Preset, RULE_NAMES},
    rule::Rule,
    variables::{self, Hooks},
};
use crate::{config::ConfigMistake, facts, review::Review};

const EXAMPLE: &str = r#"write `presets: [git, filesystem, secrets, self]`, or `rules: [{when: 'tool == "terminal"', block: No terminal.}]`"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    /// Each rule is read by itself, so that a mistake in one does not hide those in the others.
    rules: Option<Vec<Value>>,
    extra_rules: Vec<Value>,
    presets: Option<Vec<String>>,
    except: Vec<String>,
}

impl Config {
    /// Returns the rules that [`Policy::compile`] keeps, as they are written.
    pub(super) fn rules_in_force(&self) -> Vec<Value> {
        let own = self.rules.iter().flatten().chain(&self.extra_rules);
        let dropped = self.dropped_own_rules();
        let own = own.filter(|rule| !dropped.iter().any(|name| rule["name"] == **name));
        let is_chosen =
            |preset: &&Preset| self.presets.iter().flatten().any(|it| it == preset.name);
        let presets = PRESETS.iter().filter(is_chosen);
        let of_presets = presets.flat_map(|preset| preset.rules_except(&self.except));
        own.cloned().chain(of_presets).collect()
    }

    /// Returns the names of the operator's own rules that `except` removes. A rule that has the
    /// name of a preset's rule is meant to replace that, and stays.
    fn dropped_own_rules(&self) -> Vec<&String> {
        let names = self.except.iter();
        names.filter(|name| !RULE_NAMES.contains(name)).collect()
    }
}

/// One profile's compiled rules. The operator's own come first, so that their messages win.
pub(super) struct Policy {
    pub(super) language: Language,
    pub(super) rules: Vec<PlacedRule>,
}

/// A rule, and where it was written.
pub(super) struct PlacedRule {
    pub(super) rule: Rule,
    /// How messages refer to the rule, such as "rule 2".
    pub(super) label: String,
    /// Where the rule is in `config`, as a JSON pointer.
    pointer: String,
}

struct Compiler {
    policy: Policy,
    mistakes: Vec<ConfigMistake>,
}

impl Policy {
    pub(super) fn compile(config: &Value) -> Result<Self, Vec<ConfigMistake>> {
        let wrong = |why: &str| vec![ConfigMistake::new("", format!("{why}; {EXAMPLE}"))];
        let config = Config::deserialize(config).map_err(|error| wrong(&error.to_string()))?;
        if config.rules.is_none() && config.presets.is_none() && config.extra_rules.is_empty() {
            return Err(wrong("it has neither `presets` nor `rules`"));
        }

        let mut compiler = Compiler {
            policy: Self {
                language: Language::new(),
                rules: Vec::new(),
            },
            mistakes: Vec::new(),
        };
        compiler.add_own("rules", "rule", config.rules.as_deref().unwrap_or_default());
        compiler.add_own("extra_rules", "extra rule", &config.extra_rules);
        compiler.apply_exceptions(&config);
        compiler.add_presets(&config.presets.unwrap_or_default(), &config.except);
        if !compiler.mistakes.is_empty() {
            return Err(compiler.mistakes);
        }
        if compiler.policy.reads_paths_or_commands() {
            facts::load_programs();
        }
        Ok(compiler.policy)
    }

    fn reads_paths_or_commands(&self) -> bool {
        let inspections = self.rules.iter().flat_map(|it| it.rule.inspections());
        let names = inspections.flat_map(|(_, inspection)| &inspection.variables);
        let mut read = names.filter_map(|name| variables::find(name));
        read.any(|variable| variable.fields.contains(&"cwd"))
    }

    pub(super) fn review(&self) -> Review {
        let mut review = Review::default();
        let mut read = BTreeSet::new();
        for placed in &self.rules {
            for (key, inspection) in placed.rule.inspections() {
                let warning = |text: &str| {
                    let message = format!("{}: {text}", placed.label);
                    ConfigMistake::new(format!("{}/{key}", placed.pointer), message)
                };
                let mut expect = |hooks: Vec<String>, because: &str| {
                    let hook = &hooks[0];
                    let text = format!(
                        "{because}, but the plugin does not guard `{hook}`; write \
                         `hooks: {{pre_tool_call: veto, {hook}: veto}}`"
                    );
                    review.expected_hooks.push((hooks, warning(&text)));
                };

                for hook in &inspection.hooks {
                    expect(vec![hook.clone()], "it tests `hook`");
                }
                for variable in inspection
                    .variables
                    .iter()
                    .filter_map(|it| variables::find(it))
                {
                    read.extend(variable.fields);
                    if let Hooks::Only(hooks) = variable.hooks {
                        let hooks = hooks.iter().map(|hook| (*hook).to_owned()).collect();
                        expect(hooks, &format!("it reads `{}`", variable.name));
                    }
                }
                let warnings = inspection.warnings.iter();
                review.warnings.extend(warnings.map(|text| warning(text)));
            }
        }
        let mut rules = self.rules.iter();
        if let Some(placed) = rules.find(|placed| placed.rule.hooks.contains(&Hooks::Tool)) {
            let message = format!(
                "{} is about tool calls, but `hooks` lacks `pre_tool_call: veto`; add it",
                placed.label
            );
            let warning = ConfigMistake::new(&placed.pointer, message);
            review
                .expected_hooks
                .push((vec!["pre_tool_call".to_owned()], warning));
        }
        // Presets guard tool calls whatever other hooks the operator adds.
        if self
            .rules
            .iter()
            .any(|it| it.pointer.starts_with("/presets"))
        {
            review.hooks.push("pre_tool_call: veto");
        }
        if read.contains("sender_id") {
            review.hooks.push("pre_llm_call: track");
        }
        review.enforces_no_rule = self.rules.iter().all(|placed| placed.rule.is_shadow);
        review.fields = read.into_iter().collect();
        review
    }
}

impl Compiler {
    fn add_own(&mut self, key: &str, noun: &str, written: &[Value]) {
        for (index, written) in written.iter().enumerate() {
            self.add(
                written,
                format!("/{key}/{index}"),
                format!("{noun} {}", index + 1),
            );
        }
    }

    fn add_presets(&mut self, names: &[String], except: &[String]) {
        for (index, name) in names.iter().enumerate() {
            let pointer = format!("/presets/{index}");
            let Some(preset) = PRESETS.iter().find(|preset| preset.name == name) else {
                let message = names::unknown("preset", name, PRESETS.iter().map(|it| it.name));
                self.mistakes.push(ConfigMistake::new(pointer, message));
                continue;
            };
            if names[..index].contains(name) {
                continue;
            }
            for written in preset.rules_except(except) {
                self.add(&written, pointer.clone(), format!("preset `{name}`"));
            }
        }
    }

    fn add(&mut self, written: &Value, pointer: String, mut label: String) {
        let mut rule = match Rule::compile(written, &self.policy.language) {
            Ok(rule) => rule,
            Err(mistake) => {
                let pointer = format!("{pointer}/{}", mistake.key);
                let message = format!("{label}: {}", mistake.message);
                return self.mistakes.push(ConfigMistake::new(pointer, message));
            }
        };
        if !rule.name.is_empty() {
            let mut earlier = self.policy.rules.iter();
            if let Some(other) = earlier.find(|other| other.rule.name == rule.name) {
                let message = format!(
                    "{label} has the same name as {}; rename one, or list the preset's rule under \
                     `except`",
                    other.label
                );
                let pointer = format!("{pointer}/name");
                return self.mistakes.push(ConfigMistake::new(pointer, message));
            }
            label = format!("{label} (`{}`)", rule.name);
        } else if rule.is_shadow {
            // A shadow is seen only by its name.
            rule.name = label.replace(' ', "-");
        }
        self.policy.rules.push(PlacedRule {
            rule,
            label,
            pointer,
        });
    }

    /// Checks the names in `except`, and removes the operator's own rules that it names.
    fn apply_exceptions(&mut self, config: &Config) {
        let rules = &mut self.policy.rules;
        for (index, name) in config.except.iter().enumerate() {
            let own = rules.iter().map(|placed| placed.rule.name.as_str());
            let of_presets = RULE_NAMES.iter().map(String::as_str);
            let mut valid = own.filter(|own| !own.is_empty()).chain(of_presets);
            if !valid.clone().any(|valid| valid == name) {
                let message = names::unknown("rule", name, &mut valid);
                let pointer = format!("/except/{index}");
                self.mistakes.push(ConfigMistake::new(pointer, message));
            }
        }
        let dropped = config.dropped_own_rules();
        rules.retain(|placed| !dropped.contains(&&placed.rule.name));
    }
}
