//! One profile's settings. Each comes from the profile's `config`, or else from the environment
//! variables that users of Langfuse and OpenTelemetry already have.

use std::collections::BTreeMap;

use hookwire_sdk::Result;
use serde_json::{Map, Value};

use super::{
    backend::Targets,
    config::{Config, Variables, parse_pairs},
};
use crate::prices::PriceList;

const DEFAULT_MAX_CHARS: usize = 12_000;
/// The resource attribute by which Phoenix sorts traces into projects.
const PROJECT_KEY: &str = "openinference.project.name";

pub(super) struct Settings {
    pub(super) profile: String,
    pub(super) environment: String,
    pub(super) release: Option<String>,
    /// The attributes of the OTLP resource.
    pub(super) resource: BTreeMap<String, String>,
    /// The share of traces that is sent, from 0 to 1.
    pub(super) sample_rate: f64,
    /// Whether a turn with a remote parent is sent only if that parent is.
    pub(super) follows_parent: bool,
    /// The longest string that is sent whole.
    pub(super) max_chars: usize,
    /// Whether content is sent. If not, spans have only metadata.
    pub(super) has_content: bool,
    /// Whether each batch that is sent is logged.
    pub(super) is_debug: bool,
    pub(super) prices: PriceList,
    /// The operator's tags and metadata, for every trace.
    pub(super) tags: Vec<String>,
    pub(super) metadata: Map<String, Value>,
}

impl Settings {
    /// Works out a profile's settings and its backends. An error never quotes a value, which may be
    /// a secret.
    pub(super) fn resolve(
        profile: &str,
        mut config: Config,
        read_variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<(Self, Targets)> {
        let variables = Variables(read_variable);
        config.sample_rate = config.sample_rate.or(sample_rate(variables)?);
        config.check()?;

        let targets = Targets::resolve(config.langfuse, config.otlp, variables);

        let mut resource = resource(variables)?;
        let has_project_header = targets.by_dialect.iter().any(|(_, target)| {
            target
                .as_ref()
                .is_ok_and(|target| target.headers.contains_key("x-project-name"))
        });
        if let Some(project) = config.project {
            resource.insert(PROJECT_KEY.to_owned(), project);
        } else if !has_project_header && !resource.contains_key(PROJECT_KEY) {
            resource.insert(PROJECT_KEY.to_owned(), profile.to_owned());
        }

        let environment = config
            .environment
            .or_else(|| variables.langfuse("ENV"))
            .or_else(|| variables.langfuse("TRACING_ENVIRONMENT"))
            .or_else(|| resource.get("deployment.environment.name").cloned());
        let max_chars = config
            .max_chars
            .or(variables.number("HERMES_LANGFUSE_MAX_CHARS")?);
        let capture = variables.get("HERMES_LANGFUSE_CAPTURE").unwrap_or_default();
        let settings = Self {
            profile: profile.to_owned(),
            environment: environment.unwrap_or_else(|| "default".to_owned()),
            release: config.release.or_else(|| variables.langfuse("RELEASE")),
            resource,
            sample_rate: config.sample_rate.unwrap_or(1.0),
            follows_parent: variables
                .get("OTEL_TRACES_SAMPLER")
                .is_some_and(|it| it.starts_with("parentbased_")),
            max_chars: max_chars.unwrap_or(DEFAULT_MAX_CHARS),
            has_content: !capture.eq_ignore_ascii_case("metadata"),
            is_debug: variables.is_on("HERMES_LANGFUSE_DEBUG"),
            prices: config.prices,
            tags: config.tags,
            metadata: config.metadata,
        };
        Ok((settings, targets))
    }
}

fn sample_rate(variables: Variables) -> Result<Option<f64>> {
    let sampler = variables.get("OTEL_TRACES_SAMPLER").unwrap_or_default();
    let otel_rate = match sampler.trim_start_matches("parentbased_") {
        "always_off" => Some(0.0),
        "traceidratio" => variables.number("OTEL_TRACES_SAMPLER_ARG")?,
        _ => None,
    };
    let langfuse_rate = variables.number("HERMES_LANGFUSE_SAMPLE_RATE")?;
    let general_rate = variables.number("LANGFUSE_SAMPLE_RATE")?;
    Ok(langfuse_rate.or(general_rate).or(otel_rate))
}

fn resource(variables: Variables) -> Result<BTreeMap<String, String>> {
    let attributes = variables.get("OTEL_RESOURCE_ATTRIBUTES");
    let mut resource = parse_pairs(attributes, "OTEL_RESOURCE_ATTRIBUTES")?;
    if let Some(name) = variables.get("OTEL_SERVICE_NAME") {
        resource.insert("service.name".to_owned(), name);
    } else if !resource.contains_key("service.name") {
        resource.insert("service.name".to_owned(), "hermes".to_owned());
    }
    Ok(resource)
}

#[cfg(test)]
mod tests;
