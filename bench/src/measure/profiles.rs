//! The memory that many profiles take, with the plugins that an operator would give them.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use crate::{broker::Broker, process::tree_mebibytes};

const PROFILES: usize = 200;

/// An audit log, a guard, `redact`, and a tracer that has each profile's own keys.
const PLUGINS: &str = r#"
plugins:
  audit: {builtin: jsonl, capture: redacted, config: {rotate_at: 100MiB, keep: 4}}
  rules:
    builtin: policy
    config:
      rules:
        - when: 'tool == "terminal" && args.command.matches("git[^;&|]* push[^;&|]* (--force|-[a-z]*f|[+])")'
          block: No forced pushes.
  tracer: {builtin: tracer, env_from: {file: '{profile}.env', keys: ['LANGFUSE_*']}}
  redact: {builtin: redact}
profiles:
  '*': {plugins: [audit, rules, tracer, redact]}
"#;

/// Returns the MiB that the broker and all its processes take, as soon as the broker is ready.
pub(super) async fn memory(folder: &Path) -> Result<f64> {
    let mut config = PLUGINS.to_owned();
    for number in 0..PROFILES {
        config += &format!("  p{number}:\n");
        let keys = format!(
            "LANGFUSE_PUBLIC_KEY=pk-lf-{number}\nLANGFUSE_SECRET_KEY=sk-lf-{number}\n\
             LANGFUSE_BASE_URL=https://127.0.0.1:1\n"
        );
        fs::write(folder.join(format!("p{number}.env")), keys)?;
    }
    let broker = Broker::start(folder, &config).await?;
    let mebibytes = tree_mebibytes(broker.pid())?;

    let plugins = broker.plugins().await?;
    let ready = plugins.iter().filter(|plugin| plugin.state == "ready");
    ensure!(ready.count() == 4 * PROFILES, "not every plugin works");
    Ok(mebibytes)
}
