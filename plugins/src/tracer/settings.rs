//! One profile's settings. Each comes from the profile's `config`, or else from the environment
//! variables that users of Langfuse and OpenTelemetry already have.

use std::collections::BTreeMap;

use hookwire_sdk::Result;

use super::{
    config::{Config, Variables, parse_pairs},
    target::Target,
};
use crate::usage::Prices;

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
    /// The longest string that is sent whole.
    pub(super) max_chars: usize,
    /// Whether content is sent. If not, spans have only metadata.
    pub(super) has_content: bool,
    /// Whether each batch that is sent is logged.
    pub(super) is_debug: bool,
    /// Prices, by the model's name.
    pub(super) prices: BTreeMap<String, Prices>,
}

impl Settings {
    /// Works out a profile's settings and its backends. An error never quotes a value, which may be
    /// a secret.
    pub(super) fn resolve(
        profile: &str,
        mut config: Config,
        read_variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<(Self, Vec<Target>)> {
        let variables = Variables(read_variable);
        config.sample_rate = config.sample_rate.or(sample_rate(variables)?);
        config.check()?;

        let mut targets = Vec::new();
        targets.extend(Target::langfuse(config.langfuse, variables)?);
        targets.extend(Target::otlp(config.otlp, variables)?);
        if targets.is_empty() {
            return Err(
                "it has no keys; give it HERMES_LANGFUSE_PUBLIC_KEY and _SECRET_KEY, or \
                        OTEL_EXPORTER_OTLP_ENDPOINT"
                    .into(),
            );
        }

        let mut resource = resource(variables)?;
        let has_project_header = targets
            .iter()
            .any(|target| target.headers.contains_key("x-project-name"));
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
            max_chars: max_chars.unwrap_or(DEFAULT_MAX_CHARS),
            has_content: !capture.eq_ignore_ascii_case("metadata"),
            is_debug: variables.is_on("HERMES_LANGFUSE_DEBUG"),
            prices: config.prices,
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
    Ok(langfuse_rate.or(otel_rate))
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
mod tests {
    use serde_json::json;

    use super::*;

    fn resolve(config: serde_json::Value, variables: &str) -> Result<(Settings, Vec<Target>)> {
        let variable = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Settings::resolve("work", serde_json::from_value(config).unwrap(), &variable)
    }

    #[test]
    fn config_outranks_hermess_variables_and_those_outrank_the_general_ones() {
        let variables = "HERMES_LANGFUSE_PUBLIC_KEY=pk-lf-1 LANGFUSE_PUBLIC_KEY=pk-lf-2 \
                         LANGFUSE_SECRET_KEY=sk-lf-3 LANGFUSE_ENV=a \
                         HERMES_LANGFUSE_SAMPLE_RATE=0.5 \
                         OTEL_EXPORTER_OTLP_ENDPOINT=http://c/base/ \
                         OTEL_EXPORTER_OTLP_HEADERS=a=x%20y,b=c=d";
        let (settings, targets) = resolve(json!({"environment": "b"}), variables).unwrap();
        assert_eq!(
            (settings.environment.as_str(), settings.sample_rate),
            ("b", 0.5)
        );
        assert_eq!(
            targets[0].basic_auth,
            Some(("pk-lf-1".into(), "sk-lf-3".into()))
        );
        assert_eq!(
            targets[0].url.as_str(),
            "https://cloud.langfuse.com/api/public/otel/v1/traces"
        );
        assert_eq!(targets[1].url.as_str(), "http://c/base/v1/traces");
        assert_eq!(
            [&targets[1].headers["a"], &targets[1].headers["b"]],
            ["x y", "c=d"]
        );

        let whole = resolve(
            json!({}),
            &format!("{variables} OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://c/mine/"),
        )
        .unwrap();
        assert_eq!(whole.1[1].url.as_str(), "http://c/mine/");
    }

    #[test]
    fn a_mistake_is_named_and_its_value_is_not() {
        for (variables, words) in [
            ("", "no keys"),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_SDK_DISABLED=true",
                "no keys",
            ),
            (
                "LANGFUSE_PUBLIC_KEY=pk-lf-1 LANGFUSE_SECRET_KEY=hush",
                "starts with sk-lf-",
            ),
            ("OTEL_EXPORTER_OTLP_ENDPOINT=hush:4318", "must be a URL"),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_HEADERS=hush",
                "`a=b,c=d`",
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_HEADERS=a=hush%0d%0aX:y",
                "HTTP forbids",
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
                "over HTTP",
            ),
            ("HERMES_LANGFUSE_SAMPLE_RATE=2", "from 0 to 1"),
        ] {
            let error = resolve(json!({}), variables).err().unwrap().to_string();
            assert!(error.contains(words) && !error.contains("hush"), "{error}");
        }
    }
}
