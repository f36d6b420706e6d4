use std::time::Duration;

use serde_json::json;

use super::*;
use crate::tracer::backend::Target;

const BOTH: &str = "LANGFUSE_PUBLIC_KEY=pk-lf-2 LANGFUSE_SECRET_KEY=sk-lf-3 \
                    OTEL_EXPORTER_OTLP_ENDPOINT=http://c/base/";

/// The first of two variables with one name counts.
fn resolve(config: Value, variables: &str) -> Result<(Settings, Targets)> {
    let variable = |name: &str| {
        variables
            .split(' ')
            .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    Settings::resolve("work", serde_json::from_value(config).unwrap(), &variable)
}

fn targets(variables: &str) -> Result<Vec<Target>> {
    let targets = resolve(json!({}), variables)?.1.by_dialect;
    targets.into_iter().map(|(_, target)| target).collect()
}

#[test]
fn config_outranks_hermess_variables_and_those_outrank_the_general_ones() {
    let variables = format!(
        "{BOTH} HERMES_LANGFUSE_PUBLIC_KEY=pk-lf-1 LANGFUSE_ENV=a LANGFUSE_SAMPLE_RATE=0.1 \
         HERMES_LANGFUSE_SAMPLE_RATE=0.5 OTEL_EXPORTER_OTLP_HEADERS=a=x%20y,b=c=d"
    );
    let (settings, _) = resolve(json!({"environment": "b"}), &variables).unwrap();
    assert_eq!(
        (settings.environment.as_str(), settings.sample_rate),
        ("b", 0.5)
    );
    let targets = targets(&variables).unwrap();
    assert_eq!(
        targets[0].basic_auth,
        Some(("pk-lf-1".into(), "sk-lf-3".into()))
    );
    assert_eq!(
        targets[0].url.as_str(),
        "https://cloud.langfuse.com/api/public/otel/v1/traces"
    );
    assert_eq!(
        [&targets[1].headers["a"], &targets[1].headers["b"]],
        ["x y", "c=d"]
    );
}

#[test]
fn an_address_gets_its_path_once() {
    let langfuse = "http://l/x/api/public/otel/v1/traces";
    let grpc = "OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_ENDPOINT";
    for (variables, index, wanted) in [
        ("LANGFUSE_HOST=http://l/x/", 0, langfuse),
        ("LANGFUSE_HOST=http://l/x/api/public", 0, langfuse),
        ("LANGFUSE_HOST=http://l/x/api/public/otel/", 0, langfuse),
        ("LANGFUSE_HOST=http://l/x/api/public/otel/v1", 0, langfuse),
        (
            "LANGFUSE_HOST=http://l/x/api/public/otel/v1/traces/",
            0,
            langfuse,
        ),
        (
            "LANGFUSE_HOST=http://l/api",
            0,
            "http://l/api/api/public/otel/v1/traces",
        ),
        ("", 1, "http://c/base/v1/traces"),
        (
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://c/v1/traces/",
            1,
            "http://c/v1/traces",
        ),
        (
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://c/mine/",
            1,
            "http://c/mine/",
        ),
        (
            &format!("{grpc}=http://c:4317/v1/traces"),
            1,
            "http://c:4317/",
        ),
        (&format!("{grpc}=c:4317"), 1, "https://c:4317/"),
        (
            &format!("{grpc}=c:4317 OTEL_EXPORTER_OTLP_INSECURE=true"),
            1,
            "http://c:4317/",
        ),
    ] {
        let targets = targets(&format!("{variables} {BOTH}")).unwrap();
        assert_eq!(targets[index].url.as_str(), wanted);
    }
    let standard = targets("OTEL_TRACES_EXPORTER=otlp").unwrap();
    assert_eq!(standard[0].url.as_str(), "http://localhost:4318/v1/traces");
}

#[test]
fn each_switch_turns_its_own_backends_off() {
    for (switch, wanted) in [
        ("OTEL_SDK_DISABLED=false", vec!["langfuse", "otlp"]),
        ("OTEL_SDK_DISABLED=TRUE", vec![]),
        ("LANGFUSE_TRACING_ENABLED=False", vec!["otlp"]),
        ("OTEL_TRACES_EXPORTER=none", vec!["langfuse"]),
    ] {
        let (_, targets) = resolve(json!({}), &format!("{BOTH} {switch}")).unwrap();
        let left: Vec<_> = targets
            .by_dialect
            .iter()
            .map(|(dialect, _)| dialect.key())
            .collect();
        assert_eq!(left, wanted);
        assert_eq!(targets.switched_off_by.is_empty(), wanted.len() == 2);
    }
}

#[test]
fn langfuses_own_variables_for_batches_outrank_opentelemetrys() {
    let variables = format!(
        "{BOTH} OTEL_BSP_MAX_EXPORT_BATCH_SIZE=7 OTEL_BSP_SCHEDULE_DELAY=20 \
         OTEL_BSP_MAX_QUEUE_SIZE=9 OTEL_BSP_EXPORT_TIMEOUT=4000 LANGFUSE_FLUSH_AT=3 \
         LANGFUSE_FLUSH_INTERVAL=1.5 LANGFUSE_TIMEOUT=2"
    );
    let millis = Duration::from_millis;
    let targets = targets(&variables).unwrap().into_iter();
    let read = targets.map(|it| {
        (
            it.batching.size,
            it.batching.delay,
            it.batching.queue,
            it.timeout,
        )
    });
    assert_eq!(
        Vec::from_iter(read),
        [
            (3, millis(1500), 9, millis(2000)),
            (7, millis(20), 9, millis(4000))
        ]
    );
}

#[test]
fn a_mistake_is_named_and_its_value_is_not() {
    for (variables, words) in [
        ("LANGFUSE_SECRET_KEY=hush", "starts with sk-lf-"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=hush:4318", "must be a URL"),
        ("OTEL_EXPORTER_OTLP_HEADERS=hush", "`a=b,c=d`"),
        ("OTEL_EXPORTER_OTLP_HEADERS=a=hush%0d%0aX:y", "HTTP forbids"),
        ("HERMES_LANGFUSE_SAMPLE_RATE=2", "from 0 to 1"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE=0", "above 0"),
        ("LANGFUSE_FLUSH_INTERVAL=-1", "number of seconds"),
        (
            "REQUESTS_CA_BUNDLE=/hush",
            "REQUESTS_CA_BUNDLE: No such file",
        ),
        ("SSL_CERT_FILE=/dev/null", "must name a PEM file"),
    ] {
        let error = targets(&format!("{variables} {BOTH}"))
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(words) && !error.contains("hush"), "{error}");
    }
}
